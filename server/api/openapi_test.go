package api_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/server/api"
	"github.com/ratewatch/ratewatch/server/api/apitest"
)

var (
	loadSpec  = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("openapi.yaml") })
	wildcard  = regexp.MustCompile(`\{(\w+)\}`)
	succeeded sync.Map // the patterns whose success has been held to the file
)

func TestMain(m *testing.M) {
	code := m.Run()
	if code == 0 && flag.Lookup("test.run").Value.String() == "" && flag.Lookup("test.list").Value.String() == "" {
		for pattern := range api.Routes() {
			if _, ok := succeeded.Load(pattern); !ok {
				fmt.Println("FAIL: no test succeeds with", pattern)
				code = 1
			}
		}
	}
	os.Exit(code)
}

// fixture is an API whose every exchange is held to openapi.yaml.
type fixture struct {
	*apitest.Rig
	api.Client
	t *testing.T
}

func start(t *testing.T) fixture {
	rig := apitest.Start(t)
	return fixture{rig, apitest.Serve(t, conforming(t, api.New(rig.Options))), t}
}

// conforming checks each response, and each request that succeeded.
func conforming(t *testing.T, next http.Handler) http.Handler {
	spec, err := loadSpec()
	require.NoError(t, err)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r) // the router leaves its pattern in r

		if _, path, routed := strings.Cut(r.Pattern, " "); routed {
			r.Body = io.NopCloser(bytes.NewReader(body))
			item := spec.Paths.Value(path)
			input := &openapi3filter.RequestValidationInput{
				Request: r, PathParams: map[string]string{},
				Route:   &routers.Route{Spec: spec, Path: path, PathItem: item, Method: r.Method, Operation: item.GetOperation(r.Method)},
				Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc},
			}
			for _, name := range wildcard.FindAllStringSubmatch(path, -1) {
				input.PathParams[name[1]] = r.PathValue(name[1])
			}
			if reply.Code < http.StatusBadRequest {
				assert.NoError(t, openapi3filter.ValidateRequest(r.Context(), input), r.Pattern)
				assert.NotNil(t, input.Route.Operation.Responses.Status(reply.Code), "%s answered %d", r.Pattern, reply.Code)
				succeeded.Store(r.Pattern, true)
			}
			output := &openapi3filter.ResponseValidationInput{RequestValidationInput: input, Status: reply.Code, Header: reply.Header()}
			assert.NoError(t, openapi3filter.ValidateResponse(r.Context(), output.SetBodyBytes(reply.Body.Bytes())), r.Pattern)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes())
	})
}

// raw sends what the client would not, given "METHOD /path".
func (f fixture) raw(line, body string) (int, string) {
	f.t.Helper()
	return f.rawAs("Bearer "+apitest.Token, line, body)
}

func (f fixture) rawAs(authorization, line, body string) (int, string) {
	f.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(f.t.Context(), method, f.URL+path, strings.NewReader(body))
	require.NoError(f.t, err)
	if request.Header.Set("Authorization", authorization); body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	reply, err := http.DefaultClient.Do(request)
	require.NoError(f.t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	require.NoError(f.t, err)
	return reply.StatusCode, string(text)
}

func TestTheFileDescribesExactlyTheRoutes(t *testing.T) {
	spec, err := openapi3.NewLoader().LoadFromFile("openapi.yaml")
	require.NoError(t, err)
	require.NoError(t, spec.Validate(t.Context()))
	described, served := map[string][]string{}, api.Routes()
	for path, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			var query []string
			for _, parameter := range operation.Parameters {
				if parameter.Value.In == openapi3.ParameterInQuery {
					query = append(query, parameter.Value.Name)
				}
			}
			described[method+" "+path] = slices.Sorted(slices.Values(query))
		}
	}
	for pattern, query := range served {
		served[pattern] = slices.Sorted(slices.Values(query))
	}
	require.Equal(t, served, described)
}

func TestTheFileIsServed(t *testing.T) {
	file, err := os.ReadFile("openapi.yaml")
	require.NoError(t, err)
	_, served := start(t).raw("GET /v1/openapi.yaml", "")
	require.Equal(t, string(file), served)
}

func TestNoRouteWorksWithoutTheToken(t *testing.T) {
	f := start(t)
	for pattern := range api.Routes() {
		for _, authorization := range []string{"", "Bearer", "Bearer " + apitest.Token[1:], "Bearer " + apitest.Token + "x", "Basic " + apitest.Token, apitest.Token} {
			status, _ := f.rawAs(authorization, wildcard.ReplaceAllString(pattern, "bulk"), "{}")
			require.Equal(t, http.StatusUnauthorized, status, "%s with %q", pattern, authorization)
		}
	}
	status, _ := f.rawAs("bearer "+apitest.Token, "GET /v1/lanes", "")
	require.Equal(t, http.StatusOK, status)
}

func TestAnEmptyTokenOpensNothing(t *testing.T) {
	_, err := api.Client{URL: apitest.Serve(t, api.New(api.Options{})).URL}.Lanes(t.Context())
	require.ErrorContains(t, err, "the token is missing or wrong")
}
