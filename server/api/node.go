package api

import (
	"net/http"

	"github.com/ratewatch/ratewatch/rules"
	"github.com/ratewatch/ratewatch/server/status"
)

// Nodes describes the node that answered, and the rest of its fleet.
type Nodes struct {
	status.Status
	Peers []status.Status `json:"peers"`
}

func (s *server) nodeRoutes() []route {
	return []route{
		{pattern: "GET /v1/status", handle: answer(http.StatusOK, s.nodes)},
		{pattern: "GET /v1/top", handle: answer(http.StatusOK, s.top)},
		{pattern: "GET /v1/survey", handle: answer(http.StatusOK, s.survey)},
		{pattern: "POST /v1/lookup", handle: answer(http.StatusOK, s.lookup)},
	}
}

func (s *server) nodes(r *http.Request) (Nodes, error) {
	return Nodes{s.Node.Status(), s.Node.Peers(r.Context())}, nil
}

func (s *server) top(r *http.Request) (Page[rules.Usage], error) {
	return whole(s.Node.Top(r.Context()), nil)
}

func (s *server) survey(*http.Request) ([]rules.Survey, error) { return s.Node.Surveys(), nil }
