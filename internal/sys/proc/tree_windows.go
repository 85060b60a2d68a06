package proc

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A tree is a Job Object, which no descendant can leave. The system kills it when
// its one handle closes, as it does however the host dies.
type tree struct{ job windows.Handle }

// startTree is never given a confinement, since no sandbox passes its Check here.
func startTree(cmd *exec.Cmd, _ *confinement) (*tree, error) {
	// The child runs nothing until it is in the job. A group of its own keeps the
	// console's Ctrl-C from it, so that the host can drain its calls first.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW,
	}
	if isBatch(cmd.Path) {
		system, err := windows.GetSystemDirectory()
		if err != nil {
			return nil, err
		}
		cmd.SysProcAttr.CmdLine, err = batchLine(cmd.Path, cmd.Args[1:])
		if err != nil {
			return nil, err
		}
		cmd.Path = filepath.Join(system, "cmd.exe")
	}
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	t := &tree{job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.kill()
		return nil, err
	}
	if err := t.adopt(cmd.Process); err != nil {
		t.kill()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	return t, nil
}

// adopt puts a suspended process in the job and lets it run.
func (t *tree) adopt(child *os.Process) (err error) {
	// The handle of the first thread, which ResumeThread would need, is not kept by os.
	resume := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")
	if err := resume.Find(); err != nil {
		return err
	}
	handleErr := child.WithHandle(func(handle uintptr) {
		err = windows.AssignProcessToJobObject(t.job, windows.Handle(handle))
		if err != nil {
			return
		}
		if status, _, _ := resume.Call(handle); status != 0 {
			err = windows.NTStatus(status)
		}
	})
	return errors.Join(handleErr, err)
}

// terminate does nothing: the end of stdin is the only gentle request that Windows has.
func (*tree) terminate(*os.Process) {}

func (t *tree) kill() {
	_ = windows.TerminateJobObject(t.job, 1)
	_ = windows.CloseHandle(t.job)
}
