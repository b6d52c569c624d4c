//go:build lab

package e2e

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	screenWidth = 80
	// clientsEvery is the time between two lines with the clients' counts.
	clientsEvery = 5 * time.Second
)

var (
	logMessage = regexp.MustCompile(`msg=(?:"((?:[^"\\]|\\.)*)"|(\S+))(?: step=(\S+))?`)
	logSubject = regexp.MustCompile(` pod=(?:default/)?(\S+)`)
)

type narrator struct {
	work  *ordinaryWork
	began time.Time
	// shown is how many lines of the agent's log have been dealt with.
	shown int
	// waited has the steps that have said what they wait for since the clients' last line.
	waited map[string]bool
}

// narrate prints the agent's log as it grows, and the clients' counts, until the node is off.
func narrate(work *ordinaryWork) (stop func()) {
	n := &narrator{work: work, began: time.Now(), shown: strings.Count(work.agentLog(work.leaving), "\n"), waited: map[string]bool{}}
	n.say("you", "systemctl poweroff, on "+work.leaving.Name)
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		logTicks, clientTicks := time.Tick(500*time.Millisecond), time.Tick(clientsEvery)
		for !work.leaving.IsOff() {
			select {
			case <-done:
				return
			case <-logTicks:
				n.sayLog()
			case <-clientTicks:
				counts := work.counts()
				n.say("clients", fmt.Sprintf("%d requests sent, %d failed", counts.Sent, counts.Failed))
				clear(n.waited)
			}
		}
		n.sayLog()
		n.say(work.leaving.Name, "is off; booting it again, to see what has survived...")
	})
	return func() {
		close(done)
		running.Wait()
	}
}

// sayLog gives one line to a message that the agent has logged for several pods.
func (n *narrator) sayLog() {
	type event struct{ step, text string }
	var events []event
	subjects := map[event][]string{}
	lines := strings.Split(n.work.agentLog(n.work.leaving), "\n")
	for ; n.shown < len(lines)-1; n.shown++ {
		parts := logMessage.FindStringSubmatch(lines[n.shown])
		if parts == nil {
			continue
		}
		e := event{cmp.Or(parts[3], "agent"), strings.ReplaceAll(parts[1]+parts[2], "default/", "")}
		if strings.HasPrefix(e.text, "waiting") {
			if n.waited[e.step] {
				continue
			}
			n.waited[e.step] = true
			if first, rest, several := strings.Cut(e.text, "; "); several {
				e.text = fmt.Sprintf("%s, and %d more", first, strings.Count(rest, "; ")+1)
			}
		}
		if !slices.Contains(events, e) {
			events = append(events, e)
		}
		if subject := logSubject.FindStringSubmatch(lines[n.shown]); subject != nil {
			subjects[e] = append(subjects[e], subject[1])
		}
	}
	for _, e := range events {
		n.say(e.step, strings.TrimSuffix(e.text+": "+strings.Join(subjects[e], ", "), ": "))
	}
}

// say wraps a text under its own first word.
func (n *narrator) say(who, what string) {
	line := fmt.Sprintf("  %5.1f s  %-11s", time.Since(n.began).Seconds(), who)
	indent := strings.Repeat(" ", len(line))
	for i, word := range strings.Fields(what) {
		if i > 0 && len(line)+1+len(word) > screenWidth {
			fmt.Println(line)
			line = indent
		}
		line += " " + word
	}
	fmt.Println(line)
}
