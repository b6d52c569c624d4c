package picture

import (
	"encoding/xml"
	"testing"
)

func TestBarsShareAScaleAndOneFailureShows(t *testing.T) {
	run := func(title string, succeeded, lost float64) Run {
		return Run{Title: title, Succeeded: []float64{succeeded}, Lost: []float64{lost}, Arrivals: []float64{0}, Open: []float64{0}}
	}
	var svg struct {
		Rects []struct {
			Height float64 `xml:"height,attr"`
			Fill   string  `xml:"fill,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(Draw(run("a <b> & c", 500, 1), run("d", 1000, 0)), &svg); err != nil {
		t.Fatal(err)
	}
	const keys = 2
	if r := svg.Rects; len(r) != 3+keys || r[0].Height != rowHeight/2 || r[1].Fill != red || r[1].Height != 1 || r[2].Height != rowHeight {
		t.Errorf("got the bars %v", r)
	}
}

func TestAShortRunHasRoomForItsTitle(t *testing.T) {
	run := func(title string, seconds int) Run {
		series := make([]float64, seconds)
		return Run{Title: title, Succeeded: series, Lost: series, Arrivals: series, Open: series}
	}
	var svg struct {
		Texts []struct {
			X    float64 `xml:"x,attr"`
			Text string  `xml:",chardata"`
		} `xml:"text"`
	}
	if err := xml.Unmarshal(Draw(run("short", 8), run("long", 70)), &svg); err != nil {
		t.Fatal(err)
	}
	at := map[string]float64{}
	for _, text := range svg.Texts {
		at[text.Text] = text.X
	}
	if room := at["long"] - at["short"]; room < 220 {
		t.Errorf("the first title has %.0f pixels", room)
	}
}
