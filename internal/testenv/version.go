package testenv

import (
	"os"
	"strings"
)

// SkipOnEnvoy136 leaves out what the manual says needs 1.37, when ENVOY_VERSION asks for the older one.
func SkipOnEnvoy136(t interface{ Skipf(string, ...any) }, lack string) {
	if strings.HasPrefix(os.Getenv("ENVOY_VERSION"), "1.36.") {
		t.Skipf("Envoy 1.36 %s", lack)
	}
}
