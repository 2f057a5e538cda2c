//go:build !linux

package intake

import "net"

func newSocket(accepted net.Conn) (net.Conn, error) { return accepted, nil }
