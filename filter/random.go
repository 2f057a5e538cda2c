package filter

const (
	// minJudged is in bytes. Fewer tell too little, and are often abbreviations, such as xmlrpc or k8s.
	minJudged = 7
	// allowance is the surprise that each byte may bring, and maxSurprise how far a text may go beyond that.
	allowance   = 4
	maxSurprise = 11

	wordEdge = 26 // stands in rarity for what is not a letter
)

// rarity says how seldom one letter follows another in English and in the names of APIs: each step up is half
// as often. A row is the first letter; its columns are a to z, and then the end of the word.
var rarity = [wordEdge + 1]string{
	"743466484962327392315576594", // a
	"265626772581553593353789473", // b
	"284628734933661794524789693", // c
	"366516782895664694354688691", // d
	"463245586974426572237564792", // e
	"375523781993662583443888493", // f
	"476717543974534693364789881", // g
	"176517892985562894534989592", // h
	"453434497983312494338496955", // i
	"297815894947872595441949593", // j
	"495515572994644686255949791", // k
	"276416882973662696444699382", // l
	"246517882965463296454989793", // m
	"373335274965644696225589792", // n
	"554355585953314392343447784", // o
	"286626653972663382434869693", // p
	"597469897994877594570999993", // q
	"274416582955453694335679592", // r
	"484626743965664486324879590", // s
	"375616731985663593344878492", // t
	"434435494992325392227898895", // u
	"286807792997563687766978993", // v
	"177426832984833893367777992", // w
	"353527863974575196526975572", // x
	"565747784995435395337669960", // y
	"297809893995553897778969593", // z
	"343334453764344373234547886", // the start of a word
}

// surprises holds, for each pair of ASCII bytes, how much less a name is likely to have it than a token is.
var surprises = func() (table [128][128]int8) {
	for first := range byte(len(table)) {
		for second := range byte(len(table)) {
			table[first][second] = spelling(first, second) + shape(first, second) - allowance
		}
	}
	return table
}()

func spelling(first, second byte) int8 {
	place := func(c byte) byte { return min(c|('a'-'A')-'a', wordEdge) }
	between := func(from, to byte) int8 { return int8(rarity[from][to] - '0') }
	switch from, to := place(first), place(second); {
	case from == wordEdge && to == wordEdge:
		return 0
	case is(first, lower) && is(second, upper):
		return between(from, wordEdge) + between(wordEdge, to)
	default:
		return between(from, to)
	}
}

func shape(first, second byte) int8 {
	switch {
	case second == '.': // which tokens lack, and abbreviations such as xmlrpc.php have
		return -7
	case is(second, digit), is(first, digit) && is(second, lower|upper):
		return 5
	case is(first, lower) && is(second, upper), second == '-', second == '_':
		return 2
	case is(first, upper) && is(second, upper):
		return 1
	default:
		return 0
	}
}

// looksRandom catches the tokens that happen to have few digits, or none, by adding up the surprise of each
// byte after the one before. The segment is ASCII.
func looksRandom(segment string) bool {
	if len(segment) < minJudged {
		return false
	}
	var surprise, start int
	var previous, before byte
	for i := range len(segment) {
		c := segment[i]
		surprise += int(surprises[previous&0x7f][c&0x7f])
		if is(c, lower) && is(previous, upper) && is(before, upper) {
			surprise += 7
		}
		// Words before or after a token, as in invite-TOKEN.json, do not make up for it.
		if before, previous = previous, c; is(c, mark) {
			if i-start >= minJudged && surprise > maxSurprise {
				return true
			} else if surprise <= 0 {
				surprise, start = 0, i+1
			}
		}
	}
	return len(segment)-start >= minJudged && surprise+int(surprises[previous&0x7f][0])+allowance > maxSurprise
}
