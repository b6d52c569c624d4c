package webhook

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/api"
	"github.com/nodeagent/nodeagent/internal/config"
)

const (
	maxNotes = 10
	// maxLine keeps the whole text well inside what Slack takes.
	maxLine = 600
)

// Message is the body of the format json.
type Message struct {
	// Event is started or ended.
	Event string `json:"event"`
	Node  string `json:"node"`
	// Text says the same for people.
	Text  string    `json:"text"`
	Drain api.Drain `json:"drain"`
}

// Started tells of a drain's start.
func Started(node string, drain api.Drain) Message {
	text := fmt.Sprintf("%s is draining for at most %s, as %s", node, time.Until(drain.Deadline).Round(time.Second), drain.Reason)
	drain.Steps = []api.Step{}
	return Message{Event: "started", Node: node, Text: line(text), Drain: drain}
}

// Ended tells of a drain's end.
func Ended(node string, drain api.Drain) Message {
	lines := []string{line(fmt.Sprintf("The drain of %s (%s) has ended: %s", node, drain.Trigger, drain.Summary()))}
	for i, note := range drain.Notes {
		if i == maxNotes {
			lines = append(lines, fmt.Sprintf("- and %d more", len(drain.Notes)-i))
			break
		}
		lines = append(lines, line("- "+note))
	}
	if drain.Steps == nil {
		drain.Steps = []api.Step{}
	}
	return Message{Event: "ended", Node: node, Text: strings.Join(lines, "\n"), Drain: drain}
}

// line makes one short line, so that text from the cluster cannot imitate a line of the agent's own.
func line(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > maxLine {
		return string(runes[:maxLine]) + "..."
	}
	return string(runes)
}

// slackMessage turns off styles and previews. Mentions and links need the characters in slackEscaper.
type slackMessage struct {
	Text        string `json:"text"`
	Markdown    bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (m Message) encode(format string) ([]byte, error) {
	if format == config.WebhookSlack {
		return json.Marshal(slackMessage{Text: slackEscaper.Replace(m.Text)})
	}
	return json.Marshal(m)
}
