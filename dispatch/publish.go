package dispatch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratewatch/ratewatch/dispatch/store"
)

// Publication is a version of a topic from another system.
type Publication struct {
	Topic   string            `json:"topic"`
	Version int64             `json:"version"`           // from 1; there may be gaps
	Value   json.Number       `json:"value,omitempty"`   // what watchers' thresholds are held against
	Payload json.RawMessage   `json:"payload,omitempty"` // passed on as it is
	Summary string            `json:"summary,omitempty"` // for channels that people read
	Labels  map[string]string `json:"labels,omitempty"`  // for silences; "topic" is always set

	TraceParent string `json:"-"`
}

// EventData is the Data of a published event.
type EventData struct {
	Topic    string          `json:"topic"`
	Version  int64           `json:"version"`
	Value    *json.Number    `json:"value"`
	Previous *json.Number    `json:"previous"` // the value of the topic's version before this one
	Payload  json.RawMessage `json:"payload"`
}

// Published says what became of a Publication.
type Published struct {
	Topic   string `json:"topic"`
	Version int64  `json:"version"`
	Lane    Lane   `json:"lane"`
	Policy  Policy `json:"policy"`
	Repeat  bool   `json:"repeat"` // it was already stored, so nothing happened
}

// Publish commits a topic's new version and leaves the watchers to fan-out. Repeating the newest version is harmless.
// An older one, or the same one with other content, is an ErrConflict.
func (d *Dispatcher) Publish(ctx context.Context, publication Publication) (Published, error) {
	if err := publication.validate(d.options.Reserved); err != nil {
		return Published{}, err
	}
	content, err := publication.hash()
	if err != nil {
		return Published{}, err
	}
	setup := d.setup.Load()
	topic := setup.topic(publication.Topic)
	published := Published{Topic: publication.Topic, Version: publication.Version, Lane: topic.Lane, Policy: topic.Policy}
	err = d.write(ctx, d.db.Write, min(topic.Lane.priority(), store.Prompt), func(tx *Tx) error {
		published.Repeat, err = tx.publish(ctx, &publication, topic, content)
		return err
	})
	return published, err
}

func (tx *Tx) publish(ctx context.Context, p *Publication, topic TopicSettings, content string) (repeat bool, err error) {
	var previous string
	e := &entry{Event: p.event(topic.Lane), policy: topic.Policy, value: number(string(p.Value))}
	entries := []*entry{e}
	tx.advanceTopic(p, topic, content, store.Into(&e.slot, &previous))
	revision, err := tx.findAudiences(ctx, entries)
	switch {
	case err != nil:
		return false, err
	case e.slot == 0:
		err = tx.checkRepeat(ctx, p, content)
		return err == nil, err
	case tx.d.census.Load().ranges[topic.Lane.rank()].count >= (tx.d.setup.Load().maxBacklog()+1)/2:
		tx.d.meters.refused.Add(1)
		return false, refuse(ErrFull, "too many fan-outs are waiting in the %s lane: publish again later", topic.Lane)
	}
	if e.previous = number(previous); topic.Policy == Debounce {
		e.delay = topic.Wait.Std().Milliseconds()
	}
	if e.Content, err = p.content(json.Number(previous)); err != nil {
		return false, err
	}
	if err := tx.insertEvents(ctx, entries, revision); err != nil {
		return false, err
	}
	if topic.Policy != Every {
		if err := tx.coalesce(ctx, e, topic.MaxWait.Std()); err != nil {
			return false, err
		}
	}
	return false, tx.insertRanges(ctx, entries)
}

// advanceTopic queues one statement that locks, compares and writes. If the version is newer than the topic's, it
// gives the event's slot and the value before.
func (tx *Tx) advanceTopic(p *Publication, topic TopicSettings, content string, advanced func(store.Row) error) {
	const inEpoch = `$5 > 0 AND {now} < topics.epoch_ends`
	var epoch int64
	if topic.Policy == Epoch {
		epoch = topic.Epoch.Std().Milliseconds()
	}
	tx.QueueEach(`INSERT INTO topics (name, version, slot, content, value, previous, epoch_ends)
		VALUES ($1, $2, $2, $3, $4, '', CASE WHEN CAST($5 AS BIGINT) > 0 THEN {now} + $5 ELSE 0 END)
		ON CONFLICT (name) DO UPDATE SET version = $2, content = $3, value = $4, previous = topics.value,
			slot = CASE WHEN `+inEpoch+` THEN topics.slot ELSE $2 END,
			epoch_ends = CASE WHEN `+inEpoch+` THEN topics.epoch_ends ELSE excluded.epoch_ends END
		WHERE topics.version < $2 RETURNING slot, previous`, []any{p.Topic, p.Version, content, string(p.Value), epoch}, advanced)
}

// checkRepeat refuses anything but the topic's newest version with the content that it had.
func (tx *Tx) checkRepeat(ctx context.Context, p *Publication, content string) error {
	var newest int64
	var had string
	switch err := tx.Get(ctx, `SELECT version, content FROM topics WHERE name = $1`, []any{p.Topic}, &newest, &had); {
	case err != nil:
		return err
	case p.Version < newest:
		return refuse(ErrConflict, "version %d of %s is older than version %d, which is already published", p.Version, p.Topic, newest)
	case content != had:
		return refuse(ErrConflict, "version %d of %s is already published with other content", p.Version, p.Topic)
	}
	return nil
}

// coalesce hands the topic's passes that have not begun to the new event, which then needs none of its own.
func (tx *Tx) coalesce(ctx context.Context, e *entry, maxWait time.Duration) error {
	const starts = `CASE WHEN {now} + $3 < created + $4 THEN {now} + $3 ELSE created + $4 END`
	taken, err := store.Column[string](ctx, tx, `UPDATE ranges SET event = $2, starts = `+starts+`, due = `+starts+`, parked = 0
		WHERE topic = $1 AND epoch = 0 AND last = '' RETURNING channel`, e.Topic, e.id, e.delay, maxWait.Milliseconds())
	if len(taken) > 0 {
		tx.ranged[e.Lane.rank()] = true
		tx.d.meters.coalesced.Add(1)
	}
	e.strands = slices.DeleteFunc(e.strands, func(s strand) bool { return slices.Contains(taken, s.channel) })
	return err
}

func (p *Publication) validate(reserved []string) error {
	if err := cmp.Or(checkName("topic", p.Topic, maxTopic), checkLabels("label", p.Labels)); err != nil {
		return err
	}
	for _, prefix := range append(slices.Clip(reserved), digestPrefix) {
		if strings.HasPrefix(p.Topic, prefix) {
			return refuse(ErrInvalid, "topics that begin with %q are ratewatch's own, and cannot be published to", prefix)
		}
	}
	switch {
	case p.Version < 1:
		return refuse(ErrInvalid, "version must be 1 or more")
	case p.Value != "" && (len(p.Value) > maxNumber || !json.Valid([]byte(p.Value)) || number(string(p.Value)) == nil):
		return refuse(ErrInvalid, "value must be a number, such as 3999 or 39.99")
	case len(p.Payload) > MaxPayload:
		return refuse(ErrInvalid, "payload has %d bytes, and the limit is %d", len(p.Payload), MaxPayload)
	case len(p.Payload) > 0 && (!json.Valid(p.Payload) || !utf8.Valid(p.Payload)):
		return refuse(ErrInvalid, "payload is not JSON in UTF-8")
	case len(p.Summary) > maxText:
		return refuse(ErrInvalid, "summary has %d bytes, and the limit is %d", len(p.Summary), maxText)
	}
	return nil
}

// hash ignores the payload's spacing and order of keys, which a producer's database may not keep.
func (p *Publication) hash() (string, error) {
	var payload any
	if len(p.Payload) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(p.Payload))
		decoder.UseNumber()
		if err := decoder.Decode(&payload); err != nil {
			return "", refuse(ErrInvalid, "payload is not JSON: %v", err)
		}
	}
	if depth := nesting(payload); depth > maxNesting {
		return "", refuse(ErrInvalid, "payload nests %d deep, and the limit is %d", depth, maxNesting)
	}
	text, err := encode([]any{number(string(p.Value)), payload, p.Summary, p.labels()})
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// maxNesting keeps a payload readable, by us and by receivers, once it is wrapped in an event.
const maxNesting = 128

func nesting(value any) (depth int) {
	var inner iter.Seq[any]
	switch value := value.(type) {
	case []any:
		inner = slices.Values(value)
	case map[string]any:
		inner = maps.Values(value)
	default:
		return 0
	}
	for item := range inner {
		depth = max(depth, nesting(item))
	}
	return depth + 1
}

func (p *Publication) labels() map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, p.Labels)
	labels["topic"] = p.Topic
	return labels
}

// event is still without its content.
func (p *Publication) event(lane Lane) *Event {
	return &Event{
		Topic: p.Topic, Version: p.Version, Type: TypeEvent, Time: time.Now().UTC(), Lane: lane, TraceParent: p.TraceParent,
		Audience: []Audience{{Topic: p.Topic}},
	}
}

func (p *Publication) content(previous json.Number) (Content, error) {
	data := EventData{Topic: p.Topic, Version: p.Version}
	summary := fmt.Sprintf("%s has changed", p.Topic)
	if len(p.Payload) > 0 {
		data.Payload = p.Payload
	}
	if p.Value != "" {
		data.Value, summary = &p.Value, fmt.Sprintf("%s is now %s", p.Topic, p.Value)
	}
	if previous != "" {
		data.Previous, summary = &previous, fmt.Sprintf("%s (was %s)", summary, previous)
	}
	body, err := encode(data)
	return Content{Data: body, Labels: p.labels(), Summary: cmp.Or(p.Summary, summary)}, err
}
