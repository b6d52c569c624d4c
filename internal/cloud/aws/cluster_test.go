package aws

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/nodeagent/nodeagent/internal/kube"
	"github.com/nodeagent/nodeagent/internal/lbderegister/elb"
)

func TestBindingsOfTheControllerAndOfAutoMode(t *testing.T) {
	const controller, autoMode = "elbv2.k8s.aws/v1beta1", "eks.amazonaws.com/v1"
	for _, served := range [][]string{nil, {controller}, {autoMode}, {controller, autoMode}} {
		var want []elb.Binding
		mux := http.NewServeMux()
		for _, api := range served {
			want = append(want, elb.Binding{ARN: api, TargetType: "ip", Namespace: "shop", Service: "web"})
			mux.HandleFunc("/apis/"+api+"/targetgroupbindings", func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprintf(w, `{"metadata": {}, "items": [{"metadata": {"namespace": "shop"},
					"spec": {"targetGroupARN": %q, "targetType": "ip", "serviceRef": {"name": "web", "port": 80}}}]}`, api)
			})
		}
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		client, err := kube.New(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := (cluster{client: client}).Bindings(t.Context()); err != nil || !slices.Equal(got, want) {
			t.Errorf("with %q: got %+v, %v", served, got, err)
		}
	}
}
