package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func get(s *server, path string, cookies ...*http.Cookie) *httptest.ResponseRecorder {
	request, recorder := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	for _, cookie := range cookies {
		request.AddCookie(cookie)
	}
	s.ServeHTTP(recorder, request)
	return recorder
}

func TestSessionIsKnownToOnePodOnly(t *testing.T) {
	first, second := &server{}, &server{}
	cookie, err := http.ParseSetCookie(get(first, "/session").Header().Get("Set-Cookie"))
	if err != nil {
		t.Fatal(err)
	}
	if same, other := get(first, "/session", cookie).Code, get(second, "/session", cookie).Code; same != http.StatusOK || other != http.StatusGone {
		t.Errorf("its own pod answered %d and another %d", same, other)
	}
}

func TestSleepAndReadinessTakeTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{pod: "web-1", node: "n1", readyAt: time.Now().Add(2 * time.Second)}
		if code := get(s, "/healthz").Code; code != http.StatusServiceUnavailable {
			t.Errorf("before it is ready: %d", code)
		}
		if body := get(s, "/?sleep=2s").Body.String(); body != "web-1 n1\n" {
			t.Errorf("the body is %q", body)
		}
		if code := get(s, "/healthz").Code; code != http.StatusOK {
			t.Errorf("after sleeping until it is ready: %d", code)
		}
	})
}
