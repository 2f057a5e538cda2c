package testenv

import (
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// Ports come from below the range that the kernel gives to outgoing
// connections, so that none takes a port while its server is down.
const firstPort, portCount = 12000, 20000

// FreePort returns a loopback TCP port that no other test, in this process or
// another, is given until this one ends.
func FreePort(t T) int {
	t.Helper()
	port, claim := claimPort(t)
	t.Cleanup(func() { _ = claim.Close() })
	return port
}

// FreeAddr is FreePort as "127.0.0.1:port".
func FreeAddr(t T) string {
	t.Helper()
	return loopback(FreePort(t))
}

// claimPort holds the UDP port of the same number as its claim on a TCP port.
func claimPort(t T) (int, io.Closer) {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		claim, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		if canListen(port) {
			return port, claim
		}
		_ = claim.Close()
	}
	t.Fatalf("found no free port on loopback")
	return 0, nil
}

func canListen(port int) bool {
	// A child forked while the listener is open would hold the port for a moment.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
