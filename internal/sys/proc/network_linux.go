package proc

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The network is closed by a seccomp filter that refuses to make its sockets. Landlock's own
// rules would leave UDP open on all but the newest kernels, and other protocols on all.

// architectures are those that are little-endian and make sockets with one system call, as the filter assumes.
var architectures = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "arm": unix.AUDIT_ARCH_ARM, "riscv64": unix.AUDIT_ARCH_RISCV64,
}

func checkNetworkFilter() error {
	if architectures[runtime.GOARCH] == 0 {
		return fmt.Errorf("the sandbox can't close the network on %s", runtime.GOARCH)
	}
	if _, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("the sandbox can't close the network on a kernel without seccomp (%w)", err)
	}
	return nil
}

// closeNetwork leaves this thread and its children only the sockets that stay on the machine.
func closeNetwork() error {
	const (
		number, architecture, firstArgument = 0, 4, 16 // offsets in the kernel's seccomp_data
		firstOfX32                          = 0x40000000
		allow                               = unix.SECCOMP_RET_ALLOW
		deny                                = unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)
		unknown                             = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	)
	var filter []unix.SockFilter
	load := func(offset uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
	}
	answer := func(verdict uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: verdict})
	}
	answerIf := func(test uint16, value, verdict uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: 1})
		answer(verdict)
	}
	answerUnless := func(value, verdict uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: 1})
		answer(verdict)
	}
	// Another architecture numbers its calls differently, and io_uring makes sockets without one.
	load(architecture)
	answerUnless(architectures[runtime.GOARCH], unknown)
	load(number)
	answerIf(unix.BPF_JEQ, unix.SYS_IO_URING_SETUP, unknown)
	answerIf(unix.BPF_JGE, firstOfX32, unknown)
	answerUnless(unix.SYS_SOCKET, allow)
	load(firstArgument)
	answerIf(unix.BPF_JEQ, unix.AF_UNIX, allow)
	answerIf(unix.BPF_JEQ, unix.AF_NETLINK, allow)
	answer(deny)

	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
