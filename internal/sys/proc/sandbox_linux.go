package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// oldestLandlock is the first version that keeps a process from truncating any file that it likes.
const oldestLandlock = 3

// Check returns why this system can't enforce s, or nil if it can. A nil s asks for nothing.
func (s *Sandbox) Check() error {
	if s == nil {
		return nil
	}
	if err := checkLandlock(ll.LandlockGetABIVersion()); err != nil {
		return err
	}
	if s.NoNetwork {
		return checkNetworkFilter()
	}
	return nil
}

func checkLandlock(version int, err error) error {
	switch {
	case err != nil:
		return fmt.Errorf("the sandbox needs Linux 6.2 or later with Landlock switched on, and here Landlock is not available (%w)", err)
	case version < oldestLandlock:
		return fmt.Errorf("the sandbox needs Linux 6.2 or later, and this kernel has only version %d of Landlock", version)
	}
	return nil
}

// start starts cmd from a thread that has been confined, whose limits a child inherits.
func (c *confinement) start(cmd *exec.Cmd) error {
	return onOwnThread(func() error {
		if err := c.restrictThread(); err != nil {
			return fmt.Errorf("sandbox: %w", err)
		}
		return cmd.Start()
	})
}

// onOwnThread runs f on a thread that runs nothing afterwards, and waits until that thread
// is gone. While it lives, it is a part of the host that the sandbox could reach.
func onOwnThread(f func() error) error {
	var thread int
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			thread = unix.Gettid()
			done <- f()
			return // still locked, which ends the thread
		}
		// The main thread never ends. While it is held here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		done <- onOwnThread(f)
	}()
	err := <-done
	for thread != 0 && unix.Tgkill(unix.Getpid(), thread, 0) == nil {
		time.Sleep(20 * time.Microsecond)
	}
	return err
}

func (c *confinement) restrictThread() error {
	// Check has seen to the rights over files. What newer kernels add, such as keeping
	// signals and Unix sockets inside, is taken where it is there.
	config := landlock.V11.BestEffort()
	config.HandledAccessNet = 0
	ruleset, flags, err := config.NewRulesetFD(c.rules()...)
	if err != nil {
		return err
	}
	if ruleset < 0 {
		return errors.New("the kernel would enforce none of it")
	}
	defer unix.Close(ruleset)
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("giving up new privileges: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("giving up capabilities: %w", err)
	}
	if c.noNetwork {
		if err := closeNetwork(); err != nil {
			return fmt.Errorf("closing the network: %w", err)
		}
	}
	return ll.LandlockRestrictSelf(ruleset, flags)
}

func (c *confinement) rules() (rules []landlock.Rule) {
	add := func(paths []string, forDir, forFile func(string) landlock.FSRule) {
		for _, path := range paths {
			switch info, err := os.Stat(path); {
			case err != nil: // those that must exist have been checked
			case info.IsDir():
				rules = append(rules, forDir(path))
			default:
				rules = append(rules, forFile(path))
			}
		}
	}
	add(c.read,
		func(path string) landlock.FSRule { return landlock.RODirs(path) },
		func(path string) landlock.FSRule { return landlock.ROFiles(path) })
	add(c.write,
		func(path string) landlock.FSRule {
			return landlock.RWDirs(path).WithRefer().WithIoctlDev().WithResolveUnix()
		},
		func(path string) landlock.FSRule { return landlock.RWFiles(path).WithIoctlDev().WithResolveUnix() })
	return rules
}

// dropCapabilities leaves root only its say over the owners and modes of files, which it
// needs in a folder that is mounted from another user's. The rest would be ways out.
func dropCapabilities() error {
	const kept = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	held = [2]unix.CapUserData{{Effective: held[0].Effective & kept, Permitted: held[0].Permitted & kept}}
	return unix.Capset(&header, &held[0])
}
