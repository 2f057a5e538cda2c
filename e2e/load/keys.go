// Package load generates traffic: HTTP/1.1 requests for Envoy, and the gRPC calls that Envoy makes
// for them, at a fraction of the cost of the server that takes them.
package load

import (
	"fmt"
	"math/rand/v2"
)

// StandardRules are the rules of the standard load, as a configuration file has them.
const StandardRules = `
rules:
  - {name: burst, window: 1s, threshold: 50}
  - {name: sustained, window: 10s, threshold: 250}
`

// Offenders is how many keys, numbered from zero, share one request in a hundred of the standard load.
const Offenders = 100

const keyDigits = 8

// Key gives the API key with this number. All keys have the same length.
func Key(number int) string { return fmt.Sprintf("key_5f3a9c1e7b2d4a6c8e0f%0*x", keyDigits, number) }

// Keys picks the number of the key that the i-th request carries. It is called from one goroutine at a time.
type Keys func(i int) int

// Sequence gives each key in turn, from first on, to the given number of consecutive requests.
func Sequence(first, requestsEach int) Keys {
	return func(i int) int { return first + i/requestsEach }
}

// One gives every request the same key.
func One(number int) Keys { return func(int) int { return number } }

// Standard picks among the keys at random, but gives one request in a hundred to an offender.
func Standard(keys int) Keys {
	random := rand.New(rand.NewPCG(1, 2))
	return func(i int) int {
		if i%100 == 0 {
			return random.IntN(Offenders)
		}
		return random.IntN(keys)
	}
}

// Skewed picks keys by Zipf's law, so that a few have most of the traffic.
func Skewed(keys int) Keys {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(keys-1))
	return func(int) int { return int(zipf.Uint64()) }
}
