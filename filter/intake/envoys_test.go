package intake

import (
	"errors"
	"net"
	"testing"

	"golang.org/x/net/nettest"
)

func TestAcceptedConnectionsKeepTheContractOfNetConn(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			nettest.TestConn(t, func() (accepted, dialled net.Conn, stop func(), err error) {
				listener, err := nettest.NewLocalListener(network)
				if err != nil {
					return nil, nil, nil, err
				}
				defer listener.Close()
				if dialled, err = net.Dial(network, listener.Addr().String()); err != nil {
					return nil, nil, nil, err
				}
				if accepted, err = (&envoys{Listener: listener}).Accept(); err != nil {
					return nil, nil, nil, errors.Join(err, dialled.Close())
				}
				return accepted, dialled, func() { _, _ = accepted.Close(), dialled.Close() }, nil
			})
		})
	}
}
