package filter_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/internal/strict"
	"github.com/ratewatch/ratewatch/rules"
)

const everything = rules.NeedsKey | rules.NeedsRoute | rules.NeedsAddress | rules.NeedsHost | rules.NeedsMethod | rules.NeedsPath

func load(t require.TestingT, text string) *filter.Filter {
	var settings filter.Settings
	require.NoError(t, strict.Decode([]byte(text), &settings, nil))
	return filter.New(settings)
}

func read(f *filter.Filter, raw filter.Raw) (request rules.Request) {
	new(filter.Reader).Read(f, nil, everything, &raw, &request)
	return request
}

func headers(lines ...string) (raw filter.Raw) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		raw.Headers = append(raw.Headers, filter.Header{Name: name, Value: value})
	}
	return raw
}

func basic(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

const allSources = `key: {from: [header:X-Api-Key, Bearer, basic, query:api_key, cookie:sid]}`

func TestOneCredentialIsOneSubject(t *testing.T) {
	const key = "k+1/é="
	f := load(t, allSources)
	for _, raw := range []filter.Raw{
		headers("x-api-key:" + key),
		headers("x-api-key: \t" + key + " "),
		headers(`x-api-key:"` + key + `"`),
		headers("x-api-key:Bearer " + key),
		headers("x-api-key:"+key, "x-api-key:other"),
		headers("x-api-key:" + key + " ,other"),
		headers("x-api-key:", "x-api-key:"+key),
		headers("x-api-key:," + key),
		headers("authorization:Bearer other", "x-api-key:"+key),
		headers("authorization:bEARER \t " + key),
		headers("authorization:Bearer " + key + ",Bearer other"),
		headers("authorization:Basic " + basic(key+":password")),
		headers("authorization:basic " + strings.TrimRight(basic(key+":"), "=")),
		headers("cookie:a=b; sid=" + key + "; sid=other"),
		headers("cookie:xsid=other", `cookie:sid="k%2b1%2F%C3%A9="`),
		{Target: "/a?api_key=k+1/%C3%A9="},
		{Target: "/a?api_key=+k%201/%C3%A9=+"},
		{Target: "/a?api_key=k%2B1/%c3%a9=#api_key=other"},
		{Target: "/a?my_api_key=other&api_key=&api%5Fkey=%6b%2B1%2Fé%3D&api_key=other"},
	} {
		require.Equal(t, f.Fingerprint(key), read(f, raw).Key, "%+v", raw)
	}
	f = load(t, "key: {from: header:authorization}")
	require.Equal(t, f.Fingerprint(key), read(f, headers("authorization:tOkEn  "+key)).Key)
	require.Equal(t, f.Fingerprint(key), read(f, headers("authorization:"+key)).Key)
}

func TestNoKey(t *testing.T) {
	f := load(t, allSources)
	for _, raw := range []filter.Raw{
		{},
		headers("x-api-key: ", "x-other:a"),
		headers(`x-api-key:""`),
		headers("authorization:Bearer"),
		headers("x-api-key:Bearer "),
		headers("authorization:Bearerabc"),
		headers("authorization:Digest abc"),
		headers("authorization:Basic !!!"),
		headers("authorization:Basic " + basic(":password")),
		headers("cookie:SID=a; sid="),
		{Target: "/api_key=a#?api_key=a"},
	} {
		require.Zero(t, read(f, raw).Key, "%+v", raw)
	}
}

func TestQueryKeyAgreesWithNetURL(t *testing.T) {
	f := load(t, "")
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.String().Filter(func(s string) bool { return s == strings.Trim(s, " \t\"") }).Draw(t, "key")
		query := url.Values{"api_key": {key}, "a" + rapid.String().Draw(t, "name") + "z": {rapid.String().Draw(t, "value")}}
		require.Equal(t, f.Fingerprint(strings.ReplaceAll(key, " ", "+")), read(f, filter.Raw{Target: "/?" + query.Encode()}).Key)
	})
}

func TestFingerprint(t *testing.T) {
	plain, secret := load(t, ""), load(t, "key: {secret: pepper}")
	require.Equal(t, "sha256:9f86d081884c7d65", plain.Fingerprint("test").String())
	mac := hmac.New(sha256.New, []byte("pepper"))
	mac.Write([]byte("test"))
	for range 2 {
		require.Equal(t, "sha256:"+hex.EncodeToString(mac.Sum(nil)[:8]), secret.Fingerprint("test").String())
	}
}

func TestKeySourceFollowsMeaning(t *testing.T) {
	name := func(text string) string { f := load(t, text); return f.KeySource(f.Sources()) }
	require.Equal(t, name(""), name("key: {from: ['Header: X-API-Key', bearer, query:api_key]}"))
	require.NotEqual(t, name(""), name("key: {from: bearer}"))
	require.NotEqual(t, name(""), name("key: {secret: pepper}"))
	require.NotEqual(t, name("key: {secret: salt}"), name("key: {secret: pepper}"))
	require.NotContains(t, name("key: {secret: pepper}"), "pepper")
}

func TestAddressAsKey(t *testing.T) {
	f := load(t, "key: {from: [bearer, ip]}")
	require.Equal(t, f.Fingerprint("192.0.2.1"), read(f, filter.Raw{Peer: "[::ffff:192.0.2.1]:80"}).Key)
	require.Equal(t, f.Fingerprint("2001:db8::/64"), read(f, filter.Raw{Peer: "[2001:DB8::7]:80"}).Key)
	require.Zero(t, read(f, filter.Raw{Peer: "/run/envoy.sock"}).Key)
}

func TestParseSources(t *testing.T) {
	for _, text := range []string{"header:a,jwt:org.id", " [ header:A , jwt:org.id ] ", `["header:a", 'jwt:org.id']`} {
		sources, err := filter.ParseSources(text)
		require.NoError(t, err)
		require.Equal(t, "header:a,jwt:org.id", sources.String())
	}
	for _, text := range []string{"", "[]", "[~]", "[bearer", "header", "header:a b", "bearer:a", "sk_live_canary", strings.Repeat("ip,", 17)} {
		_, err := filter.ParseSources(text)
		require.Error(t, err, text)
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestBadSettingsNameTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"key:\n  from: [bearer, x-api-key]": "line 2: key.from[1]: not a key source",
		"key: {from: []}":                   "line 1: key.from: want 1 to 16",
		"trusted_hops: -1":                  "line 1: trusted_hops: want 0 to 16",
		"routes: [/a, b]":                   "routes[1]: want a path",
		"routes: [~]":                       "routes[0]: empty",
		"routes: ['/a/:id']":                "write one {name}",
		"routes: ['/a/{x}{y}']":             "write one {name}",
		"routes: ['/{x...}/a']":             "last segment",
	} {
		require.ErrorContains(t, strict.Decode([]byte(text), new(filter.Settings), nil), want)
	}
}

func FuzzParseSources(f *testing.F) {
	f.Add("[header:x-api-key, bearer, 'query:a[b]']")
	f.Fuzz(func(t *testing.T, text string) {
		sources, err := filter.ParseSources(text)
		if err != nil {
			return
		}
		for _, source := range sources {
			var again filter.Source
			require.NoError(t, again.UnmarshalText([]byte(source.String())))
			require.Equal(t, source, again)
		}
	})
}
