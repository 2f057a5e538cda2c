package filter

import "strings"

const (
	maxSegment  = 64
	maxLetters  = 18 // in a row, in one case
	minHexWord  = 8
	maxNumbered = 9 // the length of v1alpha1 and the like
)

// keyPrefixes begin the keys of common APIs, which are folded even when the rest reads as words.
var keyPrefixes = []string{"sk_", "sk-", "pk_", "rk_", "ghp_", "glpat-", "xoxb-", "xoxp-", "whsec_", "eyJ"}

func wordy(segment string) bool {
	if len(segment) > maxSegment {
		return false
	}
	if isVersion(segment) {
		return true
	}
	start := 0
	for i := range len(segment) {
		if c := segment[i]; is(c, mark) || c == ':' || c == '$' {
			if !isWord(segment[start:i]) {
				return false
			}
			start = i + 1
		}
	}
	for _, prefix := range keyPrefixes {
		if segment[0] == prefix[0] && strings.HasPrefix(segment, prefix) {
			return false
		}
	}
	return isWord(segment[start:]) && !looksRandom(segment)
}

// isVersion accepts v2.1 and v1alpha1.
func isVersion(segment string) bool {
	if len(segment) > maxNumbered || segment[0] != 'v' {
		return false
	}
	stage := strings.Trim(segment[1:], "0123456789.")
	return stage == "" || stage == "alpha" || stage == "beta"
}

// isWord accepts orders, oauth2, v1beta1 and ListObjectsV2, and refuses numbers, hex and random letters.
func isWord(word string) bool {
	var digits, humps, run int
	var previous class
	common := hexDigit
	for i := range len(word) {
		kind := classes[word[i]]
		common &= kind
		switch kind &= lower | upper | digit; {
		case kind == 0:
			return false
		case kind == digit:
			digits++
		case kind == upper && previous != upper && i > 0:
			humps++
		}
		if kind != previous {
			previous, run = kind, 0
		}
		if run++; run > maxLetters {
			return false
		}
	}
	switch {
	case digits > 2, digits > 0 && digits == len(word), digits == 2 && len(word) > maxNumbered:
		return false
	case common != 0 && len(word) >= minHexWord:
		return false
	default:
		return humps < 2 || (humps+digits)*3 < len(word)
	}
}
