package healthcheck

import (
	"net/http/httptest"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestAKeeperThatIsCheckedStaysUntilAnotherAnswers(t *testing.T) {
	check := func(r *Relay) { r.ServeHTTP(httptest.NewRecorder(), nil) }
	for name, end := range map[string]func(r *Relay, dir string){
		"a successor": func(_ *Relay, dir string) {
			next := NewRelay(Marker{dir}, dir)
			next.Join()
			t.Cleanup(func() { _ = next.file.Close() })
		},
		"a drain":      func(r *Relay, _ string) { _ = r.marker.Set() },
		"an uninstall": func(_ *Relay, dir string) { _ = os.RemoveAll(dir) },
		"its time":     func(r *Relay, _ string) { time.Sleep(2 * relayTime); check(r) },
	} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			r := NewRelay(Marker{dir}, dir)
			if r.Join(); r.AwaitsSuccessor() {
				t.Error("it stays, though nobody checks it")
			}
			if check(r); !r.AwaitsSuccessor() {
				t.Error("it goes, though it is checked")
			}
			if end(r, dir); r.AwaitsSuccessor() {
				t.Errorf("it stays after %s", name)
			}
		})
	}
}
