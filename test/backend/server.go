package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"
	"time"
)

const (
	sessionCookie = "session"
	chunkInterval = 200 * time.Millisecond
)

type server struct {
	pod, node string
	readyAt   time.Time
	sessions  sync.Map
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Pod", s.pod)
	w.Header().Set("X-Node", s.node)
	w.Header().Set("X-Peer", r.RemoteAddr)
	if sleep := r.URL.Query().Get("sleep"); sleep != "" {
		delay, err := time.ParseDuration(sleep)
		if err != nil {
			http.Error(w, "sleep: "+err.Error(), http.StatusBadRequest)
			return
		}
		time.Sleep(delay)
	}
	switch r.URL.Path {
	case "/stream":
		s.stream(w, r)
		return
	case "/healthz":
		if time.Now().Before(s.readyAt) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	case "/session":
		s.session(w, r)
	}
	fmt.Fprintln(w, s.pod, s.node)
}

func (s *server) stream(w http.ResponseWriter, r *http.Request) {
	length, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("for"), "0s"))
	if err != nil {
		http.Error(w, "for: "+err.Error(), http.StatusBadRequest)
		return
	}
	for began := time.Now(); length == 0 || time.Since(began) < length; {
		fmt.Fprintln(w, s.pod, s.node)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(chunkInterval)
	}
}

func (s *server) session(w http.ResponseWriter, r *http.Request) {
	cookie, err := r.Cookie(sessionCookie)
	if err != nil {
		id := rand.Text()
		s.sessions.Store(id, true)
		http.SetCookie(w, &http.Cookie{Name: sessionCookie, Value: id, Path: "/"})
	} else if _, known := s.sessions.Load(cookie.Value); !known {
		w.WriteHeader(http.StatusGone)
	}
}
