package awsfake_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/nodeagent/nodeagent/test/awsfake"
)

// read returns a path's body, its HTTP status, or "timeout".
func (w *world) read(path string) string {
	return readWith(w.Context(), imds.NewFromConfig(w.node.Config()), path)
}

func readWith(ctx context.Context, client *imds.Client, path string) string {
	out, err := client.GetMetadata(ctx, &imds.GetMetadataInput{Path: strings.TrimPrefix(path, "/latest/meta-data/")})
	if errors.Is(err, context.DeadlineExceeded) {
		return "timeout"
	}
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return strconv.Itoa(response.HTTPStatusCode())
	}
	defer must(out, err).Content.Close()
	return string(must(io.ReadAll(out.Content)))
}

func TestNotices(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		w.is([]string{w.read(awsfake.LifecyclePath), w.read(awsfake.SpotPath), w.read(awsfake.RebalancePath), w.read(awsfake.ScheduledPath)}, "[404 404 404 []]")
		w.node.RecommendRebalance()
		w.is(w.read(awsfake.RebalancePath), `{"noticeTime":"2000-01-01T00:00:00Z"}`)
		w.node.CancelEvent(w.node.Schedule(awsfake.ScheduledEvent{ID: "e", NotBefore: time.Now().Add(time.Hour)}))
		w.is(w.read(awsfake.ScheduledPath),
			`[{"Code":"instance-stop","Description":"scheduled maintenance","EventId":"e","NotBefore":"1 Jan 2000 01:00:00 GMT","State":"canceled"}]`)
		w.node.Interrupt("terminate", 2*time.Minute)
		w.is(w.read(awsfake.SpotPath), `{"action":"terminate","time":"2000-01-01T00:02:00Z"}`)
		pass(119 * time.Second)
		w.is(w.powerEvents(), "[]")
		pass(time.Second)
		w.is(w.powerEvents(), "[cut]")
		w.node.Boot()
		w.is(w.read(awsfake.SpotPath), 404)
		w.node.Interrupt("hibernate", 0)
		w.is(w.powerEvents(), "[cut]")
	})
}

func TestMetadataFaults(t *testing.T) {
	onFakeClock(t, awsfake.Options{}, func(w *world) {
		client := w.node.Metadata()
		w.is(readWith(w.Context(), client, "instance-id"), w.node.ID)
		w.node.ExpireTokens()
		w.is(readWith(w.Context(), client, "instance-id"), w.node.ID)
		var statuses []int
		for _, r := range w.cloud.MetadataRequests() {
			statuses = append(statuses, r.Status)
		}
		w.is(statuses, "[200 200 401 200 200]")
		undo := w.node.HangMetadata(awsfake.SpotPath)
		w.is(w.read(awsfake.SpotPath), "timeout")
		undo()
		w.node.SetMetadata(awsfake.SpotPath, "{broken")
		w.is(w.read(awsfake.SpotPath), "{broken")
		w.node.FailMetadata(awsfake.SpotPath, http.StatusInternalServerError)
		w.is(w.read(awsfake.SpotPath), 500)
	})
}

func TestOneEndpointTellsInstancesApart(t *testing.T) {
	w := onLoopback(t)
	other := w.cloud.AddInstance(awsfake.InstanceOptions{IP: netip.MustParseAddr("127.0.0.2"), Zone: "us-east-1c", VPC: "vpc-other"})
	for _, i := range []*awsfake.Instance{w.node, other} {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: i.IP.AsSlice()}}
		client := imds.New(imds.Options{Endpoint: w.cloud.URL(), HTTPClient: &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}})
		identity := must(client.GetInstanceIdentityDocument(w.Context(), nil))
		w.is([]string{identity.InstanceID, identity.AvailabilityZone, identity.Region}, []string{i.ID, i.Zone, "us-east-1"})
		w.is(readWith(w.Context(), client, "network/interfaces/macs/"+readWith(w.Context(), client, "mac")+"/vpc-id"), i.VPC)
	}
}
