package intake

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// socket reads and writes without announcing each system call to the scheduler. None of them can block, and
// an announcement wakes the runtime's monitor thread, which then polls every 20 µs. On a node that idles between
// Envoy's batches, that is a tenth of the CPU.
type socket struct {
	net.Conn
	raw syscall.RawConn
}

func newSocket(accepted net.Conn) (net.Conn, error) {
	raw, err := accepted.(syscall.Conn).SyscallConn()
	return socket{accepted, raw}, err
}

func (s socket) Read(into []byte) (int, error) {
	n, err := transfer(s.raw.Read, syscall.SYS_READ, into)
	if n == 0 && err == nil && len(into) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s socket) Write(data []byte) (written int, err error) {
	for written < len(data) {
		n, err := transfer(s.raw.Write, syscall.SYS_WRITE, data[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// transfer makes one call, as soon as the socket is ready for it.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, data []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		for errno = syscall.EINTR; errno == syscall.EINTR; {
			n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		}
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, os.NewSyscallError("socket", errno)
	}
	return int(n), nil
}
