package awsclient

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestParseProviderID(t *testing.T) {
	const id = "i-0123456789abcdef0"
	for zone, region := range map[string]string{
		"us-east-1a": "us-east-1", "us-gov-west-1b": "us-gov-west-1", "cn-northwest-1c": "cn-northwest-1", "eusc-de-east-1a": "eusc-de-east-1",
		"us-west-2-lax-1a": "us-west-2", "us-east-1-wl1-bos-wlz-1": "us-east-1", "": "",
	} {
		if got, ok := ParseProviderID("aws:///" + zone + "/" + id); !ok || got != (Instance{id, zone, region}) {
			t.Errorf("zone %q gives %+v, %v", zone, got, ok)
		}
	}
	for _, junk := range []string{
		"", "aws://", id, "gce://project/us-east1-b/" + id, "aws:///us-east-1a/", "aws:///nowhere/" + id, "aws:///us-east-1a/" + id + "\n",
		"aws:///us-east-1a/5e6f-0a1b2c/fargate-ip-10-0-0-1.ec2.internal", "aws:///us-east-1a/" + id + "&Action=x",
		"aws:///us-east-1a/i-" + strings.Repeat("0", 33), "aws:///us-east-1-" + strings.Repeat("a", 55) + "/" + id,
	} {
		if got, ok := ParseProviderID(junk); ok {
			t.Errorf("%q gives %+v", junk, got)
		}
	}
}

func TestParseProviderIDRoundTrips(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	for range 2000 {
		want := Instance{ID: fmt.Sprintf("i-%017x", random.Uint64())}
		want.Region = fmt.Sprintf("%s-%s-%d", pick("us", "ap", "us-gov"), pick("east", "southeast"), 1+random.IntN(12))
		want.Zone = want.Region + pick("a", "f", "-den-1a", "-wl1-nrt-wlz-1")
		if got, ok := ParseProviderID(pick("aws:///", "aws://") + want.Zone + "/" + want.ID); !ok || got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

func FuzzParseProviderID(f *testing.F) {
	f.Add("aws:///us-west-2-lax-1a/i-0123456789abcdef0")
	f.Fuzz(func(t *testing.T, id string) {
		got, ok := ParseProviderID(id)
		if ok && (!strings.HasSuffix(id, got.Zone+"/"+got.ID) || !strings.HasPrefix(got.Zone, got.Region) || strings.ContainsAny(got.Region, "./:@")) {
			t.Errorf("%q gives %+v", id, got)
		}
	})
}
