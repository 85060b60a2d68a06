package process

import (
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} }

// Usage reads the process's usage.
func (p *Process) Usage() (Usage, error) {
	// This is the clock of clock_getcpuclockid(3). It counts nanoseconds, where /proc counts 10 ms ticks.
	pid := p.cmd.Process.Pid
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return Usage{}, err
	}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return Usage{}, err
	}
	files, err := proc.FileDescriptorsLen()
	return Usage{CPU: time.Duration(cpu.Nano()), Memory: int64(status.VmRSS), PeakMemory: int64(status.VmHWM), Files: files}, err
}

// ToggleProfile starts or ends the CPU profile of a program that was built for one.
func (p *Process) ToggleProfile() error { return p.cmd.Process.Signal(syscall.SIGUSR1) }

// CPUModel names the machine's processor.
func CPUModel() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 {
			return cpus[0].ModelName
		}
	}
	return ""
}
