package rules

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Survey is how high one rule's counts have gone, whatever its threshold.
type Survey struct {
	Rule  RuleInfo  `json:"rule"`
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Steps rise from threshold 0 to the first that nobody passed: by one up to 31, then by about a tenth.
	Steps []SurveyStep `json:"steps"`
}

// SurveyStep is what one threshold would have done. Both figures err high: a subject that was forgotten
// counts again, and so may one that stayed above the threshold after a higher peak.
type SurveyStep struct {
	Threshold int64 `json:"threshold"`
	Subjects  int64 `json:"subjects"` // whose count went above it
	Alerts    int64 `json:"alerts"`
}

// survey counts climbs past each rung of a ladder of counts. A cell's note holds the subject's highest
// rung ever, its highest rung in the current episode, and the second at which it was last there.
type survey struct {
	subjects, episodes [rungs]atomic.Int64
	cooldown           atomic.Uint32 // seconds
	since              atomic.Int64
}

const (
	rungs      = 256
	exactRungs = 32
	rungBits   = 3 // eight rungs to each doubling
)

func rungOf(count int64) uint8 {
	if count < exactRungs {
		return uint8(count)
	}
	shift := bits.Len64(uint64(count)) - rungBits - 1
	return uint8(int64(shift+1)<<rungBits + count>>shift)
}

// floorOf is the lowest count on a rung.
func floorOf(rung int) int64 {
	if rung < exactRungs {
		return int64(rung)
	}
	return int64(1<<rungBits+rung&(1<<rungBits-1)) << (rung>>rungBits - 2)
}

func (s *survey) forgetAfter(cooldown time.Duration) {
	s.cooldown.Store(uint32(min(cooldown/time.Second, math.MaxInt16)))
}

func (s *survey) note(note *[4]byte, count, at int64) {
	rung, second := rungOf(count), uint16(at/int64(time.Second))
	for ; note[0] < rung; note[0]++ {
		s.subjects[note[0]+1].Add(1)
	}
	if since := second - binary.LittleEndian.Uint16(note[2:]); uint32(since) > s.cooldown.Load() {
		note[1] = min(note[1], rungOf(max(0, count-1)))
	}
	if rung >= note[1] {
		binary.LittleEndian.PutUint16(note[2:], second)
	}
	for ; note[1] < rung; note[1]++ {
		s.episodes[note[1]+1].Add(1)
	}
}

// Surveys gives a survey for each rule, from its first Tick.
func (e *Engine) Surveys(now int64) []Survey {
	surveys := []Survey{}
	for _, l := range e.distinctLimits() {
		one := Survey{Rule: l.info(), Since: time.Unix(0, cmp.Or(l.survey.since.Load(), now)).UTC(), Until: time.Unix(0, now).UTC()}
		top := rungs - 2
		for top > 0 && l.survey.episodes[top].Load() == 0 {
			top--
		}
		for rung := 1; rung <= top+1; rung++ {
			one.Steps = append(one.Steps, SurveyStep{floorOf(rung) - 1, l.survey.subjects[rung].Load(), l.survey.episodes[rung].Load()})
		}
		surveys = append(surveys, one)
	}
	return surveys
}
