package dispatch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	digestPrefix = "digest."
	heaviestKept = 5
	maxExtension = time.Hour // of a period, so that one message that keeps failing cannot hold back a digest for long
)

// DetailRunbook names the Detail that says what to do about an event. A digest carries its members'.
const DetailRunbook = "Runbook"

// DigestData is the Data of a digest. The counts are of the events folded since the digest before.
type DigestData struct {
	Group    string   `json:"group"`
	Opened   int64    `json:"opened"`
	Repeated int64    `json:"repeated"`
	Closed   int64    `json:"closed"`
	Open     int64    `json:"open"` // all folded episodes that have yet to close
	Heaviest []Member `json:"heaviest"`
}

// Member is one of the events in a digest.
type Member struct {
	Topic   string `json:"topic"`
	Summary string `json:"summary"`
	Weight  int64  `json:"weight"`
	Link    string `json:"link,omitempty"`
}

// storm is what is stored of one group on one channel.
type storm struct {
	DigestData
	Ends    int64  `json:"ends"`   // of the period, when a digest is due
	Passed  int    `json:"passed"` // events sent one by one since the group was last quiet
	Topic   string `json:"topic"`  // of its digests
	Version int64  `json:"version"`
	Since   int64  `json:"since"`
	Runbook string `json:"runbook,omitempty"`
	// Members counts all that have been folded under Topic.
	Members int64 `json:"members,omitempty"`
	// Extended is how much has been added to the period.
	Extended int64 `json:"extended,omitempty"`
}

func (s *storm) folded() bool { return s.Opened+s.Repeated+s.Closed > 0 }

// news says whether a period's end is worth a digest. Resolves alone do not update an incident, since an update
// would open it again if a person had closed it.
func (s *storm) news(channel *Channel) bool {
	return s.Opened+s.Repeated > 0 || s.Closed > 0 && channel.Storm != StormIncident
}

// renew starts a new period, with a new allowance, if the last one ended with nothing to tell.
func (s *storm) renew(now int64, channel *Channel) {
	if now >= s.Ends && !s.news(channel) {
		s.Ends, s.Passed, s.Extended = now+channel.Digest.Every.Std().Milliseconds(), 0, 0
	}
}

// extend makes a period that is over last a while longer.
func (s *storm) extend(now int64, settings DigestSettings) {
	if more := settings.Every.Std().Milliseconds(); now >= s.Ends && span(s.Extended+more) <= maxExtension {
		s.Ends, s.Extended = now+more, s.Extended+more
	}
}

// fold counts an event. Topic becomes that of the digests if they have none.
func (s *storm) fold(event *storedEvent, member bool, topic string, now int64) {
	if s.Topic == "" {
		s.Topic, s.Version, s.Since, s.Members = topic, 0, now, 0
	}
	for _, detail := range event.Details {
		if detail.Name == DetailRunbook {
			s.Runbook = detail.Text
		}
	}
	switch {
	case event.Phase == Closes:
		s.Closed, s.Open = s.Closed+1, max(s.Open-oneIf(member), 0)
		return
	case member:
		s.Repeated++
	default:
		s.Opened, s.Open, s.Members = s.Opened+1, s.Open+oneIf(event.Phase != ""), max(s.Members, s.Open)+1
	}
	s.weigh(&event.Event)
}

// weigh gives an event its place among the heaviest, if it has one.
func (s *storm) weigh(event *Event) {
	if slices.ContainsFunc(s.Heaviest, func(m Member) bool { return m.Topic == event.Topic && m.Weight > event.Weight }) {
		return // another node has seen more of it
	}
	s.Heaviest = slices.DeleteFunc(s.Heaviest, func(m Member) bool { return m.Topic == event.Topic })
	s.Heaviest = append(s.Heaviest, Member{Topic: event.Topic, Summary: event.Summary, Weight: event.Weight, Link: event.Link})
	slices.SortStableFunc(s.Heaviest, func(a, b Member) int { return cmp.Compare(b.Weight, a.Weight) })
	s.Heaviest = s.Heaviest[:min(len(s.Heaviest), heaviestKept)]
}

// weighOpen weighs the open episodes as they are now.
func (s *storm) weighOpen(group string, heaviest func(group string) []Event) {
	if s.Open > 0 {
		for _, event := range heaviest(group) {
			s.weigh(&event)
		}
	}
}

// flush gives the digests that are due. An incident opens with its first member and closes with its last, at once.
func (s *storm) flush(group string, channel *Channel, now int64, heaviest func(group string) []Event) ([]Event, error) {
	var phases []Phase
	incident, due := channel.Storm == StormIncident, now >= s.Ends && s.news(channel)
	switch {
	case !s.folded():
	case incident && s.Version == 0 && s.Open == 0:
		phases = []Phase{Opens, Closes}
	case incident && s.Version == 0:
		phases = []Phase{Opens}
	case incident && s.Open == 0:
		phases = []Phase{Closes}
	case incident && due:
		phases = []Phase{Repeats}
	case due:
		phases = []Phase{""}
	}
	var digests []Event
	for _, phase := range phases {
		s.weighOpen(group, heaviest)
		digest, err := s.digest(group, phase, now)
		if err != nil {
			return nil, err
		}
		digests = append(digests, digest)
		s.DigestData, s.Ends, s.Extended = DigestData{Open: s.Open}, now+channel.Digest.Every.Std().Milliseconds(), 0
		if phase == Closes {
			s.Topic = ""
		}
	}
	return digests, nil
}

// summary gives an open incident's total, since its title stands for all of it, and otherwise the period's counts.
func (s *storm) summary(phase Phase) string {
	if phase == Opens || phase == Repeats {
		// A tally from 0.1.0 has no count of members.
		return fmt.Sprintf("too many alerts to send one by one, %d more firing so far", max(s.Members, s.Open))
	}
	var parts []string
	for i, count := range []int64{s.Opened, s.Repeated, s.Closed} {
		if count > 0 {
			parts = append(parts, fmt.Sprintf([]string{"%d more firing", "%d still firing", "%d resolved"}[i], count))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "all resolved")
}

func (s *storm) digest(group string, phase Phase, now int64) (Event, error) {
	s.Group, s.Version = group, s.Version+1
	content := Content{
		Labels:  map[string]string{"group": group},
		Summary: group + ": " + s.summary(phase),
		Details: []Detail{
			{Name: "In digests and still firing", Text: strconv.FormatInt(s.Open, 10)},
			{Name: "Since", Text: instant(s.Since).Format(time.DateTime) + " UTC"},
		},
	}
	for i, member := range s.Heaviest {
		content.Link = cmp.Or(content.Link, member.Link)
		content.Details = append(content.Details, Detail{Name: "Worst " + strconv.Itoa(i+1), Text: member.Summary})
	}
	if s.Runbook != "" {
		content.Details = append(content.Details, Detail{Name: DetailRunbook, Text: s.Runbook})
	}
	s.Heaviest = append([]Member{}, s.Heaviest...) // never null
	var err error
	content.Data, err = encode(s.DigestData)
	return Event{Topic: s.Topic, Version: s.Version, Type: TypeDigest, Time: instant(now), Phase: phase, Since: instant(s.Since), Content: content}, err
}
