package provider

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"syscall"

	"code.dny.dev/ssrf"

	"github.com/ratewatch/ratewatch/dispatch"
)

// maxReason bounds, in characters, what a Result quotes of a provider's reply.
const maxReason = 200

// failure classifies an attempt that got no answer. Once the message is out, nothing can be assumed.
func failure(err error, sent bool) dispatch.Result {
	switch {
	case sent:
		return dispatch.Result{Outcome: dispatch.OutcomeUnknown, Detail: "sent, but no answer came: " + cause(err)}
	case errors.Is(err, ssrf.ErrProhibitedIP):
		return refused(blameAddress(errPrivate).Error())
	case errors.Is(err, ssrf.ErrProhibitedPort):
		return refused(errPort.Error())
	default:
		return dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: "not sent: " + cause(err)}
	}
}

func refused(detail string) dispatch.Result {
	return dispatch.Result{Outcome: dispatch.OutcomeRefused, Detail: detail}
}

// cause words a network error afresh, because the error's own text names the host and may quote the peer.
func cause(err error) string {
	var (
		lookup  *net.DNSError
		network net.Error
		system  syscall.Errno
	)
	switch {
	case errors.Is(err, context.Canceled):
		return "the attempt was cancelled"
	case errors.As(err, &lookup):
		return "the host's name did not resolve"
	case errors.As(err, &network) && network.Timeout():
		return "timed out"
	case errors.As(err, &system):
		return system.Error()
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "the certificate is signed by an unknown authority"
	case errors.As(err, new(x509.HostnameError)):
		return "the certificate is for another host"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return "the certificate has expired or is not valid"
	case errors.As(err, new(tls.RecordHeaderError)):
		return "the server does not speak TLS"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the server closed the connection"
	default:
		return "the connection failed"
	}
}
