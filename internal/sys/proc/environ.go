package proc

import (
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// passed lists the variables that programs need in order to work, in upper case.
// Those that start with LC_ go with them.
const passed = `
	PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE TMPDIR TEMP TMP
	XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
	SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE
	APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432
	COMSPEC PATHEXT SYSTEMDRIVE SYSTEMROOT WINDIR OS PROCESSOR_ARCHITECTURE
	HOMEDRIVE HOMEPATH USERNAME USERPROFILE`

// Environ returns the short list of the host's variables that a child gets, plus
// the named ones, or all of them, plus own.
func Environ(all bool, inherit []string, own map[string]string) []string {
	short := strings.Fields(passed)
	owned := slices.Sorted(maps.Keys(own))
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		same := func(other string) bool { return sameName(name, other) }
		wanted := all || slices.Contains(short, strings.ToUpper(name)) ||
			strings.HasPrefix(name, "LC_") || slices.ContainsFunc(inherit, same)
		return !wanted || slices.ContainsFunc(owned, same)
	})
	for _, name := range owned {
		env = append(env, name+"="+own[name])
	}
	return env
}

// downloads names the parts of the cache that hold only programs and models, by the variable that moves each.
var downloads = [][2]string{
	{"UV_CACHE_DIR", "uv"}, {"GOCACHE", "go-build"}, {"COREPACK_HOME", "node/corepack"},
	{"PLAYWRIGHT_BROWSERS_PATH", "ms-playwright"}, {"HF_HUB_CACHE", "huggingface/hub"},
}

// WithOwnCache returns env with the user's cache moved to a folder inside it, since programs
// keep state there, such as a browser's cookies. What is slow to download or build stays where it is.
func WithOwnCache(env []string, folder string) []string {
	shared, err := os.UserCacheDir()
	if err != nil || runtime.GOOS != "linux" { // elsewhere, programs don't look at the variable
		return env
	}
	env = append(slices.Clip(env), "XDG_CACHE_HOME="+filepath.Join(shared, folder))
	for _, download := range downloads {
		if getenv(env, download[0]) == "" {
			env = append(env, download[0]+"="+filepath.Join(shared, download[1]))
		}
	}
	return env
}

// getenv returns the last value of a variable, which is the one that a child sees.
func getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if key, value, _ := strings.Cut(entry, "="); sameName(key, name) {
			return value
		}
	}
	return ""
}

func sameName(a, b string) bool {
	return a == b || runtime.GOOS == "windows" && strings.EqualFold(a, b)
}
