package console_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/server/console"
)

func get(path string) *httptest.ResponseRecorder {
	reply := httptest.NewRecorder()
	console.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return reply
}

func TestEachFileComesWithItsTypeAndThePolicy(t *testing.T) {
	for path, kind := range map[string]string{
		"/": "text/html", "/assets/views/alert.js": "javascript", "/assets/base.css": "text/css", "/assets/icon.svg": "image/svg+xml",
	} {
		reply := get(path)
		require.Equal(t, http.StatusOK, reply.Code, path)
		require.Contains(t, reply.Header().Get("Content-Type"), kind)
		require.Contains(t, reply.Header().Get("Content-Security-Policy"), "default-src 'none'")
		require.NotContains(t, reply.Header().Get("Content-Security-Policy"), "unsafe")
	}
}

func TestOnlyFilesAreServed(t *testing.T) {
	for _, path := range []string{"/assets/", "/assets/views", "/assets/none.js", "/assets/../console.go"} {
		require.Equal(t, http.StatusNotFound, get(path).Code, path)
	}
}
