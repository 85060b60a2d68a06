package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Sandbox confines a tree to the system's folders, those on its PATH, a private
// home and temp folder, and the paths named here.
type Sandbox struct {
	Read, Write []string // files or folders, which must exist
	Optional    []string // like Read, but passed over if missing
	NoNetwork   bool

	// The kernel can only allow. So these are not rules: a start fails if one of them
	// overlaps what is allowed.
	DenyRead, DenyWrite []string
}

// systemPaths is what programs read in order to run.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/proc", "/sys",
	"/etc/resolv.conf", "/run/systemd/resolve", // the first is often a link out of /etc
}

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}

// besideBin is what the programs in a bin folder need from beside it. The whole of its
// parent would be too much: that may be the home folder, or ~/.cargo with its credentials.
var besideBin = []string{"lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg"}

var certificateVariables = []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}

// A confinement is a sandbox as it applies to one start.
type confinement struct {
	read, write []string // absolute
	noNetwork   bool
	private     string // holds the home and the temp folder
}

// prepare works out what a program may reach, and makes its private folder.
func (s *Sandbox) prepare(program string, env []string) (*confinement, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(s.Read, s.Write) {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("sandbox: %q: %w; create it, or take it out of the sandbox's paths", path, errors.Unwrap(err))
		}
	}
	// What lies in a writable folder needs no rule, and must get none: an earlier run
	// may have replaced it by a link to anywhere.
	write := absolute(s.Write)
	writable := withTargets(write)
	inWritable := func(path string) bool {
		return slices.ContainsFunc(writable, func(dir string) bool { return path != dir && Within(path, dir) })
	}
	programs := withTargets(slices.DeleteFunc([]string{program}, inWritable))
	c := &confinement{
		read:      slices.DeleteFunc(absolute(slices.Concat(systemPaths, neededBy(programs, env), s.Read, s.Optional)), inWritable),
		write:     slices.DeleteFunc(slices.Concat(write, devices), inWritable),
		noNetwork: s.NoNetwork,
	}
	if err := checkDenied(s.DenyRead, slices.Concat(c.read, c.write), "read"); err != nil {
		return nil, err
	}
	if err := checkDenied(s.DenyWrite, c.write, "written"); err != nil {
		return nil, err
	}
	if err := c.makePrivate(); err != nil {
		return nil, fmt.Errorf("sandbox: making its home folder: %w", err)
	}
	return c, nil
}

// neededBy returns the programs, the folders on the PATH with their libraries, and the certificates that env names.
func neededBy(programs, env []string) []string {
	folders := slices.DeleteFunc(filepath.SplitList(getenv(env, "PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, program := range programs {
		if dir := filepath.Dir(program); filepath.Base(dir) == "bin" {
			folders = append(folders, dir)
		}
	}
	paths := slices.Concat(programs, folders)
	for _, dir := range folders {
		if filepath.Base(dir) != "bin" {
			continue
		}
		for _, name := range besideBin {
			paths = append(paths, filepath.Join(dir, "..", name))
		}
	}
	for _, name := range certificateVariables {
		if path := getenv(env, name); filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func checkDenied(denied, allowed []string, verb string) error {
	if len(denied) == 0 {
		return nil
	}
	allowed = withTargets(allowed)
	for _, path := range withTargets(absolute(denied)) {
		for _, dir := range allowed {
			if Within(path, dir) || Within(dir, path) {
				return fmt.Errorf("sandbox: %q can't be denied while %q may be %s; the sandbox allows whole folders, so name narrower ones", path, dir, verb)
			}
		}
	}
	return nil
}

func absolute(paths []string) (all []string) {
	for _, path := range paths {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			all = append(all, abs)
		}
	}
	return all
}

// withTargets returns paths, and after them what their links lead to.
func withTargets(paths []string) []string {
	all := slices.Clone(paths)
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
			all = append(all, target)
		}
	}
	return all
}

// Within reports whether path is dir or lies below it. It follows no links.
func Within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

func (c *confinement) makePrivate() error {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	c.private, err = os.MkdirTemp(temp, "toolmux-sandbox-")
	if err != nil {
		return err
	}
	c.write = append(c.write, c.private)
	err = errors.Join(os.Mkdir(filepath.Join(c.private, "home"), 0o700), os.Mkdir(filepath.Join(c.private, "tmp"), 0o700))
	if err != nil {
		c.remove()
	}
	return err
}

// environ points env at the private folders in place of the host's. A value that is not the host's was chosen, and stays.
func (c *confinement) environ(env []string) []string {
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		isFolder := slices.Contains([]string{"HOME", "TMPDIR", "TMP", "TEMP"}, name) || strings.HasPrefix(name, "XDG_")
		return isFolder && value == os.Getenv(name)
	})
	// Of two values, the later counts.
	return slices.Concat([]string{"HOME=" + filepath.Join(c.private, "home"), "TMPDIR=" + filepath.Join(c.private, "tmp")}, env)
}

// remove deletes the private folder, if there is one, once its tree has been killed.
func (c *confinement) remove() {
	if c == nil {
		return
	}
	// A process that is still dying may add a file, and caches such as Go's have read-only folders.
	for deadline := time.Now().Add(Linger); os.RemoveAll(c.private) != nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		_ = filepath.WalkDir(c.private, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = os.Chmod(path, 0o700)
			}
			return nil
		})
		_ = os.RemoveAll(c.private)
	}
}
