package api

import (
	"net/http"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/dispatch/provider"
)

func (s *server) laneRoutes() []route {
	return []route{
		{pattern: "GET /v1/lanes", handle: answer(http.StatusOK, s.lanes)},
		{pattern: "POST /v1/lanes/{lane}/pause", handle: act(s.pause)},
		{pattern: "POST /v1/lanes/{lane}/resume", handle: act(s.resume)},
		{pattern: "POST /v1/channels/{name}/test", handle: answer(http.StatusOK, s.testChannel)},
	}
}

func (s *server) lanes(r *http.Request) (dispatch.Status, error) {
	status := s.Dispatcher.Status(r.Context())
	status.Channels = append([]dispatch.ChannelStatus{}, status.Channels...) // a list even when empty
	return status, nil
}

func (s *server) pause(r *http.Request) error {
	return s.Dispatcher.Pause(r.Context(), dispatch.Lane(r.PathValue("lane")))
}

func (s *server) resume(r *http.Request) error {
	return s.Dispatcher.Resume(r.Context(), dispatch.Lane(r.PathValue("lane")))
}

func (s *server) testChannel(r *http.Request) (provider.Tested, error) {
	channel := s.Channel(r.PathValue("name"))
	if channel == nil {
		return provider.Tested{}, refuse(http.StatusNotFound, "there is no channel called %.64q", r.PathValue("name"))
	}
	var asked struct {
		Address string `json:"address"`
	}
	body, err := readBody(r)
	if err == nil && len(body) > 0 {
		err = decode(body, &asked)
	}
	if err != nil {
		return provider.Tested{}, err
	}
	return channel.Test(r.Context(), asked.Address), nil
}
