package backtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/ratewatch/ratewatch/rules"
)

const (
	day = 24 * time.Hour
	// surveyedDistinct is how many distinct values a survey of a log tells apart. A rule itself stops
	// counting them just above its threshold.
	surveyedDistinct = 1000
)

// Survey finds how high each rule's counts go in traffic, as a running server does. It also gives warnings.
func Survey(setup Setup, traffic Traffic) ([]rules.Survey, []string, error) {
	list := slices.Clone(setup.Rules)
	for i := range list {
		if rule := &list[i]; rule.Distinct != 0 && (rule.Threshold == nil || *rule.Threshold < surveyedDistinct) {
			rule.Threshold = new(int64(surveyedDistinct))
		}
	}
	c := newCounting(setup, list, func(rules.Reading) {})
	if err := traffic(c.FileRules().Needs(), c.observe); err != nil {
		return nil, nil, err
	}
	surveys := c.Surveys(c.last)
	for i := range surveys {
		surveys[i].Since = utc(c.first)
	}
	return surveys, c.warnings(), nil
}

// Suggestion is the spread of one rule's peak counts, and a threshold for it.
type Suggestion struct {
	Rule     string    `json:"rule"`
	Window   string    `json:"window"`
	Per      []string  `json:"per"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	Subjects int64     `json:"subjects"`
	Peaks    Peaks     `json:"peaks"`
	// Suggested is the lowest step that is sure to keep within the budget, as all above it do. It is nil if the
	// survey cannot tell.
	Suggested *Step    `json:"suggested"`
	Steps     []Step   `json:"steps"`
	Notes     []string `json:"notes,omitempty"`
}

// Peaks are the counts that shares of the subjects never went above.
type Peaks struct {
	P50  int64 `json:"p50"`
	P90  int64 `json:"p90"`
	P99  int64 `json:"p99"`
	P999 int64 `json:"p99.9"`
	Max  int64 `json:"max"`
}

// Step is what one threshold would have done: at most, unless it is an estimate.
type Step struct {
	rules.SurveyStep
	AlertsPerDay float64 `json:"alerts_per_day"`
}

// Suggest proposes for each survey the threshold that would have given at most so many alerts a day.
func Suggest(surveys []rules.Survey, alertsPerDay float64) []Suggestion {
	suggestions := []Suggestion{}
	for _, survey := range surveys {
		if len(survey.Steps) > 0 && len(survey.Rule.Checks) > 0 {
			suggestions = append(suggestions, suggest(survey, alertsPerDay))
		}
	}
	return suggestions
}

func suggest(survey rules.Survey, alertsPerDay float64) Suggestion {
	check, span := survey.Rule.Checks[0], max(time.Second, survey.Until.Sub(survey.Since))
	s := Suggestion{
		Rule: check.Rule, Window: check.Window.String(), Per: check.Per.Names(), Since: survey.Since, Until: survey.Until,
		Subjects: survey.Steps[0].Subjects,
	}
	if check.Scope != "" {
		s.Rule += " on " + check.Scope
	}
	for _, step := range survey.WithLevels() {
		s.Steps = append(s.Steps, Step{step, float64(step.Alerts) * float64(day) / float64(span)})
	}
	s.Peaks = Peaks{peak(survey.Steps, 500), peak(survey.Steps, 900), peak(survey.Steps, 990), peak(survey.Steps, 999), peak(survey.Steps, 1000)}
	if check.Ratio != 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("Only subjects and counts with over %s failing are shown.", check.Ratio))
	}
	if s.Subjects == 0 {
		s.Notes = append(s.Notes, "There is nothing to go by.")
		return s
	}
	s.choose(alertsPerDay)
	if limit := survey.Rule.Threshold; check.Distinct != 0 && limit != nil && s.Suggested != nil && s.Suggested.Threshold > *limit {
		s.Suggested = nil
		s.Notes = append(s.Notes, fmt.Sprintf("It stops counting just above %d, which is too low: raise its threshold and ask again.", *limit))
	}
	if survey.Rule.Tiered {
		s.Notes = append(s.Notes, "This is one threshold for all of the rule's subjects, as if it had no `thresholds`.")
	}
	if span < day-time.Hour {
		s.Notes = append(s.Notes, fmt.Sprintf("This is %s of traffic scaled to a day, and a whole day may peak higher.", span.Round(time.Second)))
	}
	return s
}

// choose goes from the top, since a threshold so low that alerts never resolve also gives few of them.
func (s *Suggestion) choose(alertsPerDay float64) {
	var lowest *Step
	for i := len(s.Steps) - 1; i >= 0 && s.Steps[i].AlertsPerDay <= alertsPerDay; i-- {
		if lowest = &s.Steps[i]; !lowest.Estimate {
			s.Suggested = lowest
		}
	}
	if lowest != s.Suggested {
		s.Notes = append(s.Notes, fmt.Sprintf("%d may do as well, but its figure is only an estimate: replay a log with it to be sure.", lowest.Threshold))
	}
}

// peak gives the lowest step that so many thousandths of the subjects stayed at or under.
func peak(steps []rules.SurveyStep, thousandths int64) int64 {
	for _, step := range steps {
		if all := steps[0].Subjects; (all-step.Subjects)*1000 >= all*thousandths {
			return step.Threshold
		}
	}
	return steps[len(steps)-1].Threshold
}
