package kube

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// script lets a test answer a cache's requests one by one.
type script struct {
	t        *testing.T
	cache    *Cache[corev1.Pod]
	requests chan exchange
}

type exchange struct {
	*http.Request
	reply chan *http.Response
}

func cached(t *testing.T, play func(*script)) { cachedBy(t, Query{}, play) }

func cachedBy(t *testing.T, query Query, play func(*script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{t: t, requests: make(chan exchange, 100)}
		client := through(t, func(r *http.Request) (*http.Response, error) {
			e := exchange{r, make(chan *http.Response, 1)}
			s.requests <- e
			select {
			case response := <-e.reply:
				return response, nil
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		})
		s.cache = client.Pods.Cache(t.Context(), query, func() {})
		play(s)
	})
}

// answer takes the next request, which must watch from this version, or list if that is empty.
func (s *script) answer(version string, code int, body io.ReadCloser) exchange {
	s.t.Helper()
	e := <-s.requests
	if query := e.URL.Query(); query.Get("resourceVersion") != version || query.Has("watch") != (version != "") {
		s.t.Fatalf("got %s, want version %q", e.URL, version)
	}
	e.reply <- &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {plainJSON}}, Body: body}
	synctest.Wait()
	return e
}

func (s *script) list(code int, body string) {
	s.t.Helper()
	s.answer("", code, io.NopCloser(strings.NewReader(body)))
}

func (s *script) watch(version string) *io.PipeWriter {
	s.t.Helper()
	body, stream := io.Pipe()
	e := s.answer(version, http.StatusOK, body)
	go func() {
		<-e.Context().Done()
		stream.CloseWithError(e.Context().Err())
	}()
	return stream
}

func event(stream io.Writer, kind, object string) {
	fmt.Fprintf(stream, `{"type":%q,"object":%s}`, kind, object)
	synctest.Wait()
}

func (s *script) want(want string) {
	s.t.Helper()
	pods, err := s.cache.Items()
	var got []string
	for _, pod := range pods {
		got = append(got, pod.Name+pod.ResourceVersion)
		if pod.ManagedFields != nil {
			s.t.Errorf("%s keeps its managed fields", pod.Name)
		}
	}
	if err != nil || strings.Join(got, " ") != want {
		s.t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestCacheFollowsChangesAndResumesWithoutAList(t *testing.T) {
	cached(t, func(s *script) {
		s.list(200, list(5, "", pod("b", 1), pod("c", 2)))
		stream := s.watch("5")
		event(stream, "ADDED", pod("a", 6))
		event(stream, "MODIFIED", pod("b", 7))
		event(stream, "DELETED", pod("c", 8))
		event(stream, "BOOKMARK", pod("", 20))
		s.want("a6 b7")
		time.Sleep(time.Minute)
		stream.Close()
		s.watch("20")
	})
}

func TestCacheListsAgainAfterABrokenWatch(t *testing.T) {
	gone := status(410, metav1.StatusReasonExpired, "")
	for name, breakIt := range map[string]func(*script){
		"410 as an event":   func(s *script) { event(s.watch("5"), "ERROR", gone) },
		"410 as the status": func(s *script) { s.answer("5", 410, io.NopCloser(strings.NewReader(gone))) },
		"throttling":        func(s *script) { s.answer("5", 429, io.NopCloser(strings.NewReader(""))) },
		"a cut":             func(s *script) { s.watch("5").CloseWithError(io.ErrUnexpectedEOF) },
		"an end at once":    func(s *script) { s.watch("5").Close() },
		"endless silence":   func(s *script) { s.watch("5") },
	} {
		t.Run(name, func(t *testing.T) {
			cached(t, func(s *script) {
				s.list(200, list(5, "", pod("a", 1)))
				breakIt(s)
				s.list(503, "")
				s.want("a1")
				s.list(200, list(9, "", pod("b", 8)))
				s.want("b8")
				s.watch("9")
			})
		})
	}
}

func TestCacheOfACachedQueryGoesBackInTimeOnlyWithTheServer(t *testing.T) {
	cachedBy(t, Query{Cached: true}, func(s *script) {
		listSince := func(version string, code int, body string) {
			e := <-s.requests
			if query := e.URL.Query(); query.Get("resourceVersion") != version || query.Has("watch") || query.Has("limit") {
				s.t.Fatalf("got %s, want a list since %s", e.URL, version)
			}
			e.reply <- &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {plainJSON}}, Body: io.NopCloser(strings.NewReader(body))}
		}
		listSince("0", 200, list(5, ""))
		stream := s.watch("5")
		event(stream, "ADDED", pod("a", 6))
		stream.CloseWithError(io.ErrUnexpectedEOF)
		listSince("6", 503, "")
		listSince("6", 504, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":504,"reason":"Timeout","details":{"causes":[{"reason":"ResourceVersionTooLarge"}]}}`)
		s.list(200, list(3, "", pod("b", 2))) // not from the cache, which may be all that is behind
		s.watch("3").CloseWithError(io.ErrUnexpectedEOF)
		s.want("b2")
		listSince("3", 200, list(4, ""))
	})
}

func TestCacheSaysWhyItHasNothingAndBacksOff(t *testing.T) {
	cached(t, func(s *script) {
		if _, err := s.cache.Items(); !errors.Is(err, ErrNotListed) {
			s.t.Errorf("got %v", err)
		}
		began := time.Now()
		for range 20 {
			s.list(403, "")
		}
		if _, err := s.cache.Items(); err == nil || errors.Is(err, ErrNotListed) {
			s.t.Errorf("got %v", err)
		}
		if took := time.Since(began); took < time.Minute || took > 6*time.Minute {
			s.t.Errorf("20 tries took %s", took)
		}
		s.list(200, list(5, ""))
		s.want("")
	})
}

func TestRefreshIsNotUndoneByAnOlderEventAndRevivesNothing(t *testing.T) {
	cached(t, func(s *script) {
		s.list(200, list(5, "", pod("a", 1)))
		stream := s.watch("5")
		s.cache.Refresh(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a", ResourceVersion: "10"}})
		s.cache.Refresh(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "deleted", UID: "deleted", ResourceVersion: "3"}})
		event(stream, "MODIFIED", pod("a", 9))
		s.want("a10")
	})
}
