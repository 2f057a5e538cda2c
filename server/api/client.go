package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
)

// Client calls a running server. A refusal comes back as an *Error.
type Client struct {
	URL   string // of the admin address, such as http://127.0.0.1:9003
	Token string
}

// clientPatience runs from the end of a request, so it does not limit an import.
const clientPatience = 2 * time.Minute

// clientTransport uses no proxy and follows no redirect, so the token goes to the admin address alone.
var clientTransport = &http.Transport{ResponseHeaderTimeout: clientPatience, IdleConnTimeout: 30 * time.Second}

// call is one request.
type call struct {
	method, path string
	query        url.Values
	body         io.Reader
	contentType  string
}

// under escapes names as the segments of a path, where a route's slashes and a lone dot mean something else.
func under(names ...string) string {
	segments := []string{"/v1"}
	for _, name := range names {
		segment := url.PathEscape(name)
		if name == "." || name == ".." {
			segment = strings.Repeat("%2E", len(name))
		}
		segments = append(segments, segment)
	}
	return strings.Join(segments, "/")
}

func pageQuery(after string, limit int) url.Values {
	query := url.Values{"after": {after}}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	return query
}

func do[Out any](ctx context.Context, c Client, asked call) (out Out, err error) {
	request, err := http.NewRequestWithContext(ctx, asked.method, c.URL+asked.path, asked.body)
	if err != nil {
		return out, err
	}
	maps.DeleteFunc(asked.query, func(_ string, values []string) bool { return values[0] == "" })
	request.URL.RawQuery = asked.query.Encode()
	request.Header.Set("Authorization", "Bearer "+c.Token)
	if asked.body != nil {
		request.Header.Set("Content-Type", cmp.Or(asked.contentType, "application/json"))
	}
	reply, err := clientTransport.RoundTrip(request)
	if err != nil {
		return out, fmt.Errorf("no answer from ratewatch at %s: %w", c.URL, err)
	}
	defer reply.Body.Close()
	switch body := json.NewDecoder(reply.Body); {
	case reply.StatusCode == http.StatusNoContent:
		return out, nil
	case reply.StatusCode/100 == 2:
		return out, body.Decode(&out)
	default:
		refusal := &Error{Status: reply.StatusCode}
		if body.Decode(refusal) != nil || refusal.Message == "" {
			refusal.Message = fmt.Sprintf("%s answered %s; is that ratewatch's admin address?", c.URL, reply.Status)
		}
		return out, refusal
	}
}

func send[Out, In any](ctx context.Context, c Client, method, path string, in In) (out Out, err error) {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false) // a payload keeps its size
	if err := encoder.Encode(in); err != nil {
		return out, errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return do[Out](ctx, c, call{method: method, path: path, body: &body})
}

// Get reads any route, given its whole path.
func Get[Out any](ctx context.Context, c Client, path string, query url.Values) (Out, error) {
	return do[Out](ctx, c, call{method: http.MethodGet, path: path, query: query})
}

func (c Client) order(ctx context.Context, method, path string) error {
	_, err := do[struct{}](ctx, c, call{method: method, path: path})
	return err
}

// Publish commits a version of a topic.
func (c Client) Publish(ctx context.Context, publication dispatch.Publication) (dispatch.Published, error) {
	return send[dispatch.Published](ctx, c, http.MethodPost, under("events"), publication)
}

// Progress reports on a topic's fan-out.
func (c Client) Progress(ctx context.Context, topic string) (dispatch.Progress, error) {
	return Get[dispatch.Progress](ctx, c, under("topics", topic), nil)
}

// Fanouts reports on the unfinished topics that have the most left to do.
func (c Client) Fanouts(ctx context.Context) (Page[dispatch.Progress], error) {
	return Get[Page[dispatch.Progress]](ctx, c, under("fanouts"), nil)
}

// Watchers lists a topic's watchers; or, given a version, those who were eligible for it.
func (c Client) Watchers(ctx context.Context, topic string, version int64, after string, limit int) (Page[dispatch.Watcher], error) {
	path := under("topics", topic, "watchers")
	if version != 0 {
		path = under("topics", topic, "versions", strconv.FormatInt(version, 10), "audience")
	}
	return Get[Page[dispatch.Watcher]](ctx, c, path, pageQuery(after, limit))
}

// PutWatcher adds or replaces a watcher.
func (c Client) PutWatcher(ctx context.Context, topic, id string, subscription Subscription) (dispatch.Watcher, error) {
	return send[dispatch.Watcher](ctx, c, http.MethodPut, under("topics", topic, "watchers", id), subscription)
}

// RemoveWatcher ends a subscription.
func (c Client) RemoveWatcher(ctx context.Context, topic, id string) error {
	return c.order(ctx, http.MethodDelete, under("topics", topic, "watchers", id))
}

// Import streams a file of watchers. The topic and the channel, which may be empty, are for rows that have none.
func (c Client) Import(ctx context.Context, file io.Reader, topic, channel string) (Imported, error) {
	return do[Imported](ctx, c, call{
		method: http.MethodPost, path: under("watchers", "import"), query: url.Values{"topic": {topic}, "channel": {channel}},
		body: io.NopCloser(file), contentType: "application/octet-stream",
	})
}

// Deliveries lists a page of what a filter selects.
func (c Client) Deliveries(ctx context.Context, filter dispatch.Filter) (Page[dispatch.Delivery], error) {
	return Get[Page[dispatch.Delivery]](ctx, c, under("deliveries"), filterQuery(filter))
}

// Delivery looks one up by its message id.
func (c Client) Delivery(ctx context.Context, id string) (dispatch.Delivery, error) {
	return Get[dispatch.Delivery](ctx, c, under("deliveries", id), nil)
}

// Retry sends again the dead letter with the filter's ID, or all that the filter selects.
func (c Client) Retry(ctx context.Context, filter dispatch.Filter) (Retried, error) {
	path := under("deliveries", "retry")
	if filter.ID != "" {
		path = under("deliveries", filter.ID, "retry")
	}
	return do[Retried](ctx, c, call{method: http.MethodPost, path: path, query: filterQuery(filter)})
}

// Silences lists those in force.
func (c Client) Silences(ctx context.Context) (Page[dispatch.Silence], error) {
	return Get[Page[dispatch.Silence]](ctx, c, under("silences"), nil)
}

// AddSilence mutes the events that match.
func (c Client) AddSilence(ctx context.Context, silence NewSilence) (AddedSilence, error) {
	return send[AddedSilence](ctx, c, http.MethodPost, under("silences"), silence)
}

// RemoveSilence ends a silence now.
func (c Client) RemoveSilence(ctx context.Context, id int64) error {
	return c.order(ctx, http.MethodDelete, under("silences", strconv.FormatInt(id, 10)))
}

// Lanes shows the lanes and the channels.
func (c Client) Lanes(ctx context.Context) (dispatch.Status, error) {
	return Get[dispatch.Status](ctx, c, under("lanes"), nil)
}

// Pause holds back a lane.
func (c Client) Pause(ctx context.Context, lane dispatch.Lane) error {
	return c.order(ctx, http.MethodPost, under("lanes", string(lane), "pause"))
}

// Resume undoes Pause.
func (c Client) Resume(ctx context.Context, lane dispatch.Lane) error {
	return c.order(ctx, http.MethodPost, under("lanes", string(lane), "resume"))
}
