package conntrack

import (
	"net/netip"
	"testing"
)

func TestOnlyAnEntryOfPlainNATIsReplaced(t *testing.T) {
	at := netip.MustParseAddrPort
	client, service, node, pod := at("10.1.0.2:4000"), at("10.1.0.1:80"), at("10.2.0.1:5000"), at("10.2.0.2:8080")
	for name, c := range map[string]struct {
		reply  Tuple
		status uint32
		want   bool
	}{
		"untranslated":      {Tuple{service, client}, 0, true},
		"translated":        {Tuple{pod, client}, statusDestinationNAT, true},
		"masqueraded":       {Tuple{pod, node}, statusDestinationNAT | statusSourceNAT, true},
		"IPVS":              {Tuple{pod, client}, 0, false},
		"IPVS, masqueraded": {Tuple{pod, node}, statusSourceNAT, false},
		"with a helper":     {Tuple{service, client}, statusHelper, false},
		"offloaded":         {Tuple{service, client}, statusOffloaded, false},
	} {
		f := Flow{Protocol: TCP, state: tcpEstablished, Orig: Tuple{client, service}, Reply: c.reply, status: c.status}
		if got := f.replaceable(); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
