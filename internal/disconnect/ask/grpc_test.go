package ask

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/nodeagent/nodeagent/test/testnet"
)

// serveGRPC runs the health service, which needs no generated code, and returns the leaving server.
func (r *rig) serveGRPC() (leaving *grpc.Server, state *health.Server) {
	state = health.NewServer()
	for _, listener := range []net.Listener{r.other, r.leaving} {
		leaving = grpc.NewServer()
		healthpb.RegisterHealthServer(leaving, state)
		go func(server *grpc.Server) { _ = server.Serve(listener) }(leaving)
		r.T.Cleanup(leaving.Stop)
	}
	return leaving, state
}

func (r *rig) grpcClient() healthpb.HealthClient {
	conn, err := grpc.NewClient("passthrough:///server", grpc.WithDisableRetry(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.dial(ctx, "", "") }))
	must(r.T, err)
	r.T.Cleanup(func() { conn.Close() })
	return healthpb.NewHealthClient(conn)
}

// calls makes one call after another, with a pause that spares the processor.
func calls(client healthpb.HealthClient) func() error {
	return func() error {
		time.Sleep(10 * time.Millisecond)
		ctx, cancel := context.WithTimeout(context.Background(), testnet.Patience)
		defer cancel()
		answer, err := client.Check(ctx, &healthpb.HealthCheckRequest{})
		if err == nil && answer.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			return fmt.Errorf("got %v", answer)
		}
		return err
	}
}

func TestGRPCClientsLeaveAndLoseNothing(t *testing.T) {
	r, l := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort), newLoad(t)
	server, _ := r.serveGRPC()
	for _, atOnce := range []int{1, 1, 8} {
		client := r.grpcClient()
		for range atOnce {
			l.add(calls(client))
		}
	}
	l.awaitMore()
	r.wantAllToLeave(l, server.Stop)
}

func TestAGRPCStreamGoesOnAfterTheGoAway(t *testing.T) {
	r, l := newRig(testnet.New(t, testnet.IPv4), testnet.ClusterPort), newLoad(t)
	server, state := r.serveGRPC()
	client := r.grpcClient()
	ctx, end := context.WithTimeout(t.Context(), 3*testnet.Patience)
	defer end()
	stream, err := client.Watch(ctx, &healthpb.HealthCheckRequest{Service: "watched"})
	must(t, err)
	_, err = stream.Recv()
	must(t, err)
	l.add(calls(client))
	l.awaitMore()

	request := r.ask()
	r.offerUntil(request, "the GOAWAY to be acknowledged", func() bool { return request.Result().Asked == 1 && r.queued() == 0 })
	state.SetServingStatus("watched", healthpb.HealthCheckResponse_SERVING)
	if news, err := stream.Recv(); news.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("the stream brought %v, %v", news, err)
	}
	end()
	await(t, "the client to leave", func() bool { return r.leaving.open.Load() == 0 })
	server.Stop()
	l.awaitMore()
	l.wantNoFailure()
}
