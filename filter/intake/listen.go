package intake

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func listen(ctx context.Context, at Endpoint) (net.Listener, error) {
	var config net.ListenConfig
	if at.Socket == "" {
		return config.Listen(ctx, "tcp", net.JoinHostPort(at.Host, strconv.Itoa(int(at.Port))))
	}
	if stale(ctx, at.Socket) {
		if err := os.Remove(at.Socket); err != nil {
			return nil, err
		}
	}
	listener, err := config.Listen(ctx, "unix", at.Socket)
	if err != nil || strings.HasPrefix(at.Socket, "@") {
		return listener, err
	}
	// Envoy usually runs as another user. The socket is as open as a loopback port, and its folder can close it.
	if err := os.Chmod(at.Socket, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// stale reports whether a path is a socket that a dead process left behind.
func stale(ctx context.Context, path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close() // nothing was written
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
