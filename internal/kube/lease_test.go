package kube

import (
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhenALeaseExpires(t *testing.T) {
	const duration = 20 * time.Second
	for name, c := range map[string]struct {
		holder             string
		renewedAgo, maxAge time.Duration
		want               time.Duration
	}{
		"no holder":                     {want: 0},
		"no renewTime":                  {holder: "n2", maxAge: time.Minute, want: duration},
		"within MaxAge":                 {holder: "n2", renewedAgo: 30 * time.Second, maxAge: time.Minute, want: duration},
		"beyond MaxAge":                 {holder: "n2", renewedAgo: time.Hour, maxAge: time.Minute, want: 0},
		"a slow clock, with no MaxAge":  {holder: "n2", renewedAgo: time.Hour, want: duration},
		"a fast clock holds it no more": {holder: "n2", renewedAgo: -time.Hour, maxAge: time.Minute, want: duration},
	} {
		synctest.Test(t, func(t *testing.T) {
			lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: &c.holder}}
			if c.renewedAgo != 0 {
				lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now().Add(-c.renewedAgo)}
			}
			holder, began := &LeaseHolder{Identity: "n1", Duration: duration, MaxAge: c.maxAge}, time.Now()
			for !holder.Expired(lease) {
				time.Sleep(time.Second)
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("%s: it expired after %s, want %s", name, took, c.want)
			}
			if lease.ResourceVersion = "2"; c.want > 0 && holder.Expired(lease) {
				t.Errorf("%s: a renewal did not count", name)
			}
		})
	}
}
