package filter

import "strings"

const (
	maxSegment  = 64
	maxLetters  = 18 // in a row, in one case
	minHexWord  = 8
	maxNumbered = 9 // the length of v1alpha1 and the like

	// minJudged is in letters. Fewer tell too little, and are often abbreviations, such as xmlrpc.php.
	minJudged = 10
	// unlikely is the score under which a segment is far more likely drawn by lot than written.
	unlikely = -10
)

// keyPrefixes begin the keys of common APIs, which are folded even when the rest reads as words.
var keyPrefixes = []string{"sk_", "sk-", "pk_", "rk_", "ghp_", "glpat-", "xoxb-", "xoxp-", "whsec_", "eyJ"}

func wordy(segment string) bool {
	if len(segment) > maxSegment {
		return false
	}
	if len(segment) <= maxNumbered && segment[0] == 'v' && strings.Trim(segment[1:], "0123456789.") == "" {
		return true // a version, such as v2.1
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

// letterScores favour the letters that words use more often than a random token does.
var letterScores = func() (table [26]int) {
	for letters, score := range map[string]int{"aeinorst": 2, "cdlu": 1, "bfkvwy": -2, "jqxz": -4} {
		for _, c := range letters {
			table[c-'a'] = score
		}
	}
	return table
}()

// looksRandom catches the tokens that happen to have few digits, or none. It weighs rare letters,
// heaps of consonants and changes of case against common letters.
func looksRandom(segment string) bool {
	if len(segment) < minJudged {
		return false
	}
	var score, letters, consonants int
	var previous, before class
	for i := range len(segment) {
		c := segment[i]
		kind := classes[c] & (lower | upper | digit)
		switch {
		case kind == upper && previous == lower:
			score, consonants = score-3, 0
		case kind == lower && previous == upper && before == upper:
			score -= 5
		case previous == digit && kind&(lower|upper) != 0:
			score -= 5
		}
		before, previous = previous, kind
		if kind&(lower|upper) == 0 {
			consonants = 0
			continue
		}
		c |= 'a' - 'A'
		score, letters = score+letterScores[c-'a'], letters+1
		if consonants++; c == 'a' || c == 'e' || c == 'i' || c == 'o' || c == 'u' || c == 'y' {
			consonants = 0
		} else if consonants > 2 {
			score -= 3
		}
	}
	return letters >= minJudged && score < unlikely
}
