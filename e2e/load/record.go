package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Record sends requests to the Envoy at proxy until it makes a call to listener, and returns that call.
// So load always has the shape that the configuration under test gives it. It closes listener.
func Record(ctx context.Context, listener net.Listener, proxy string, request func(key string) Request) (*Template, error) {
	type recording struct {
		template *Template
		err      error
	}
	first := make(chan recording, 1)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		template, err := receiveTemplate(stream)
		if !errors.Is(err, errShortTime) {
			select {
			case first <- recording{template, err}:
			default:
			}
		}
		return nil
	}))
	go func() { _ = server.Serve(listener) }() // a failure shows as no call
	defer server.Stop()

	client := HTTP{Address: proxy, From: recordedAddress, Request: func(int) Request { return request(Key(recordedKey)) }}
	for {
		if _, err := client.Run(ctx, 1); err != nil {
			return nil, err
		}
		select {
		case call := <-first:
			return call.template, call.err
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for Envoy's call: %w", ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func receiveTemplate(stream grpc.ServerStream) (*Template, error) {
	var message emptypb.Empty // which keeps every field as it came
	if err := stream.RecvMsg(&message); err != nil {
		return nil, err
	}
	method, _ := grpc.MethodFromServerStream(stream)
	md, _ := metadata.FromIncomingContext(stream.Context())
	return newTemplate(method, md, message.ProtoReflect().GetUnknown())
}
