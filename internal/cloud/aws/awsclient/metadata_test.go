package awsclient

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

func TestOneTokenServesAllReadsAndIsRenewedInTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, cloud *awsfake.Cloud, node *awsfake.Instance, client *Client) {
		var readers sync.WaitGroup
		for range 3 {
			readers.Go(func() {
				for end := time.Now().Add(2 * tokenLife); time.Now().Before(end); time.Sleep(time.Second) {
					if id, err := client.Metadata(t.Context(), "instance-id"); string(id) != node.ID {
						t.Errorf("got %q, %v", id, err)
						return
					}
				}
			})
		}
		readers.Wait()
		tokens := 0
		for _, request := range cloud.MetadataRequests() {
			if request.Status != http.StatusOK {
				t.Errorf("%s drew a %d", request.Path, request.Status)
			}
			if request.Path == awsfake.TokenPath {
				tokens++
			}
		}
		if tokens != 3 {
			t.Errorf("%d tokens were asked for, want 3", tokens)
		}
	})
}

// The addresses are only compared, and never called.
func TestTheEndpointFollowsTheSDKsSettings(t *testing.T) {
	for _, c := range []struct {
		env     config.EnvConfig
		profile config.SharedConfig
		host    string
	}{
		{host: "169.254.169.254"},
		{env: config.EnvConfig{EC2IMDSEndpointMode: imds.EndpointModeStateIPv6}, host: "[fd00:ec2::254]"},
		{profile: config.SharedConfig{EC2IMDSEndpointMode: imds.EndpointModeStateIPv6}, host: "[fd00:ec2::254]"},
		{profile: config.SharedConfig{EC2IMDSEndpoint: "http://profile:1/"}, host: "profile:1"},
		{config.EnvConfig{EC2IMDSEndpoint: "http://env"}, config.SharedConfig{EC2IMDSEndpoint: "http://profile"}, "env"},
		{env: config.EnvConfig{EC2IMDSEndpoint: "no-scheme"}},
		{env: config.EnvConfig{EC2IMDSClientEnableState: imds.ClientDisabled}},
	} {
		got, err := metadataEndpoint(aws.Config{ConfigSources: []any{c.env, c.profile}})
		if got.Host != c.host || (err != nil) != (c.host == "") {
			t.Errorf("got %q, %v, want %q", got.Host, err, c.host)
		}
	}
}

func TestDisabledMetadataIsNotCalled(t *testing.T) {
	cloud := awsfake.Start(t, awsfake.Options{})
	client, _ := connect(t, cloud, map[string]string{"AWS_EC2_METADATA_DISABLED": "true"}, nil)
	if _, err := client.Metadata(t.Context(), "instance-id"); err == nil || !strings.Contains(err.Error(), "AWS_EC2_METADATA_DISABLED") {
		t.Errorf("got %v", err)
	}
	if requests := cloud.MetadataRequests(); len(requests) > 0 {
		t.Errorf("it was asked %v", requests)
	}
}

// oddService answers each path in a way of its own, over real sockets.
func oddService(t *testing.T) (client *Client, server *httptest.Server, dials *atomic.Int32) {
	dials = new(atomic.Int32)
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := strings.TrimPrefix(r.URL.Path, "/latest/meta-data/")
		switch path {
		case "closing":
			w.Header().Set("Connection", "close")
		case "chunked":
			_ = http.NewResponseController(w).Flush()
		case "hanging":
			<-r.Context().Done()
		case "cut":
			w.Header().Set("Content-Length", "100")
		case "moved":
			http.Redirect(w, r, "plain", http.StatusFound)
		case "long":
			path = strings.Repeat("x", maxMetadata)
		case "endless":
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 4096))
			}
		}
		_, _ = io.WriteString(w, path)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			dials.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	awsfake.Setenv(t, map[string]string{"AWS_EC2_METADATA_SERVICE_ENDPOINT": server.URL, "AWS_ENDPOINT_URL": server.URL})
	client, err := New(t.Context(), Instance{}, slog.New(slog.DiscardHandler), nil)
	if err != nil {
		t.Fatal(err)
	}
	return client, server, dials
}

func TestAConnectionIsKeptUntilTheServiceClosesIt(t *testing.T) {
	client, server, dials := oddService(t)
	read := func(path string, wantDials int32) {
		t.Helper()
		// One try, as the second would hide a connection that was wrongly given up on.
		if body, err := client.metadata.try(t.Context(), path); string(body) != path || dials.Load() != wantDials {
			t.Errorf("%s: %q, %v after %d dials, want %d", path, body, err, dials.Load(), wantDials)
		}
	}
	read("plain", 1)
	read("chunked", 1)
	read("closing", 1)
	read("plain", 2)
	server.CloseClientConnections()
	read("plain", 3)
}

func TestABadAnswerDoesNotSpoilTheNext(t *testing.T) {
	client, _, _ := oddService(t)
	for path, want := range map[string]string{
		"hanging": "no answer in time", "cut": "unexpected EOF", "moved": "302", "endless": "larger than 64 KiB",
	} {
		limit := time.Minute
		if path == "hanging" {
			limit = 50 * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		_, err := client.Metadata(ctx, path)
		cancel()
		if err == nil || errors.Is(err, ErrNoMetadata) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
		if body, err := client.Metadata(t.Context(), "long"); len(body) != maxMetadata {
			t.Errorf("after %s: %d bytes, %v", path, len(body), err)
		}
	}
}
