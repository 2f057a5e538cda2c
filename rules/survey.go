package rules

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"
)

// Survey is how high one rule's counts have gone, whatever its threshold. For a ratio rule they are the
// counts at which the ratio was over.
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
	// Estimate is set where a level falls between two steps. Counts that hover there may give more alerts.
	Estimate bool `json:"estimate,omitempty"`
}

// WithLevels gives what each threshold would have done through all of the rule's levels. The thresholds are
// those that put the lowest level on a step. A higher one that falls between two steps is taken as the worse.
func (s *Survey) WithLevels() (steps []SurveyStep) {
	lowest := maxShare
	for _, check := range s.Rule.Checks {
		lowest = min(lowest, check.share())
	}
	for _, base := range s.Steps {
		step := SurveyStep{Threshold: (base.Threshold*int64(whole) + int64(lowest) - 1) / int64(lowest)}
		for _, check := range s.Rule.Checks {
			level := s.around(check.share().of(step.Threshold))
			step.Subjects, step.Alerts = max(step.Subjects, level.Subjects), step.Alerts+level.Alerts
			step.Estimate = step.Estimate || level.Estimate
		}
		steps = append(steps, step)
	}
	return slices.Compact(steps)
}

func (s *Survey) around(threshold int64) SurveyStep {
	i, exact := slices.BinarySearchFunc(s.Steps, threshold, func(step SurveyStep, threshold int64) int { return cmp.Compare(step.Threshold, threshold) })
	above := s.Steps[min(i, len(s.Steps)-1)]
	if exact || i == len(s.Steps) {
		return above
	}
	below := s.Steps[max(0, i-1)]
	return SurveyStep{threshold, below.Subjects, max(below.Alerts, above.Alerts), true}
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

// noteInSurvey leaves out a subject that every rule exempts, and a count whose ratio no rule would mind.
func (m *meter) noteInSurvey(t tally, o *observation) {
	for _, l := range m.limits {
		switch {
		case l.excused.cover(&o.subject):
		case m.failing == nil:
			m.survey.note(t.cell.Note(), t.cell.Count(), o.time)
			return
		case t.failing.Count() > l.rule.Ratio.Over.of(t.cell.Count()):
			m.survey.climb(t.cell.Note(), 0, m.countOf(t), o.time) // a ratio can pass at any count
			return
		}
	}
}

func (s *survey) note(note *[4]byte, count, at int64) { s.climb(note, max(0, count-1), count, at) }

// climb begins new episodes for the rungs above `from` if the subject has not been at its highest for a cooldown.
func (s *survey) climb(note *[4]byte, from, count, at int64) {
	rung, second := rungOf(count), uint16(at/int64(time.Second))
	for ; note[0] < rung; note[0]++ {
		s.subjects[note[0]+1].Add(1)
	}
	if since := second - binary.LittleEndian.Uint16(note[2:]); uint32(since) >= s.cooldown.Load() {
		note[1] = min(note[1], rungOf(from))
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
			one.Steps = append(one.Steps, SurveyStep{Threshold: floorOf(rung) - 1, Subjects: l.survey.subjects[rung].Load(), Alerts: l.survey.episodes[rung].Load()})
		}
		surveys = append(surveys, one)
	}
	return surveys
}
