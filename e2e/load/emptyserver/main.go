// Command emptyserver is the baseline of the benchmarks: an ext_proc server with grpc-go's defaults and
// the generated types, which reads each stream to its end and counts nothing. Its argument is its address.
package main

import (
	"context"
	"log"
	"net"
	"os"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
)

type processor struct {
	extprocv3.UnimplementedExternalProcessorServer
}

func (processor) Process(stream extprocv3.ExternalProcessor_ProcessServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return nil //nolint:nilerr // Envoy ends every stream with a reset
		}
		if request.GetObservabilityMode() {
			continue
		}
		reply := &extprocv3.ProcessingResponse_RequestHeaders{RequestHeaders: &extprocv3.HeadersResponse{}}
		if err := stream.Send(&extprocv3.ProcessingResponse{Response: reply}); err != nil {
			return err
		}
	}
}

func main() {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	extprocv3.RegisterExternalProcessorServer(server, processor{})
	log.Fatal(server.Serve(listener))
}
