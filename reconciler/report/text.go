package report

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// page builds text. Names, paths and log lines come from outside, so nothing
// that is put on it can move the cursor or begin a line of its own.
type page struct {
	strings.Builder
}

// paragraph adds lines after an empty one.
func (p *page) paragraph(lines ...string) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	for _, line := range lines {
		p.WriteString(world.Visible(line) + "\n")
	}
}

func (p *page) table(title string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if title == "" {
		p.paragraph()
	} else {
		p.paragraph(title)
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = world.Visible(cell)
		}
		_, _ = w.Write([]byte("  " + strings.Join(row, "\t") + "\n"))
	}
	_ = w.Flush()
	// A row that ends in empty cells is padded.
	for line := range strings.Lines(aligned.String()) {
		p.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

func (p *page) problems(title string, problems []Problem) {
	// A short remedy is quicker to read again than to look up.
	const longRemedy = 200
	var rows [][]string
	for i, x := range problems {
		if i > 0 && len(x.Remedy) > longRemedy && x.Remedy == problems[i-1].Remedy {
			x.Remedy = "The remedy is the same as for the entry above."
		}
		rows = append(rows, []string{cmp.Or(x.Node, "-"), x.Message + " [" + x.Code + "]"}, []string{"", x.Remedy})
	}
	p.table(title, rows)
}

func (p *page) text() string { return strings.TrimSuffix(p.String(), "\n") }

func (s Summary) headline() string {
	if s.ClusterID == "" {
		return fmt.Sprintf("Cluster %s: none found; %s declared", s.Cluster, world.Count(s.Declared, "member"))
	}
	line := fmt.Sprintf("Cluster %s (%s): %d of %s serving", s.Cluster, s.ClusterID, s.Serving, world.Count(s.Voters, "voter"))
	if s.RefusesWrites && s.Serving > 0 {
		line += " reads"
	}
	if s.Declared != s.Voters {
		line += fmt.Sprintf(" (%d declared)", s.Declared)
	}
	if s.Serving == 0 {
		return line + ", so no quorum is confirmed"
	}
	if s.RefusesWrites {
		return line + ", but etcd refuses every write"
	}
	return line + ", tolerates " + world.Count(s.FaultTolerance, "more failure")
}

func sign(action string) string {
	_, verb, _ := strings.Cut(action, ".")
	switch verb {
	case "bootstrap", "add", "start", "allocate", "restore", "issue", "save", "poweron":
		return "+"
	case "remove", "stop", "release", "purge", "forget", "poweroff", "delete":
		return "-"
	}
	return "~"
}

// String renders the plan as text.
func (p Plan) String() string {
	var out page
	out.paragraph(p.headline())
	if p.Adopts {
		out.paragraph("This state folder does not remember the cluster yet. The first apply adopts the cluster as it is.")
	}
	p.Recovery.render(&out)
	p.Restore.render(&out)
	rows := make([][]string, len(p.Steps))
	width := len(strconv.Itoa(len(p.Steps)))
	for i, s := range p.Steps {
		rows[i] = []string{fmt.Sprintf("%*d", width, i+1), sign(s.Action) + " " + s.Action, s.Node, s.Reason}
	}
	out.table("", rows)
	out.problems("Blocked", p.Blocked)
	out.problems("Warnings", p.Warnings)
	out.paragraph(fmt.Sprintf("%s, %d blocked.", world.Count(len(p.Steps), "step"), len(p.Blocked)))
	return out.text()
}

// String renders the outcome as text.
func (o Outcome) String() string {
	var out page
	out.paragraph(o.Remaining.headline())
	out.problems("Blocked", o.Remaining.Blocked)
	out.problems("Warnings", o.Remaining.Warnings)
	if o.Done == 0 && len(o.Remaining.Blocked) == 0 {
		out.paragraph("Nothing to do.")
	} else {
		out.paragraph(fmt.Sprintf("%s done, %d blocked.", world.Count(o.Done, "step"), len(o.Remaining.Blocked)))
	}
	return out.text()
}

// heading begins an event's line, with its time in that layout.
func (e Event) heading(layout string) string {
	line := strings.TrimSpace(fmt.Sprintf("%s  %-7s  %s %s", e.Time.Local().Format(layout), e.Result, e.Action, e.Node))
	if e.Result != Started && e.Seconds > 0 {
		line += fmt.Sprintf(" (%.1fs)", e.Seconds)
	}
	return line
}

// String renders the event as one line.
func (e Event) String() string {
	line := e.heading(time.TimeOnly)
	if e.Message != "" {
		line += ": " + e.Message
	}
	if e.Code != "" {
		line += " [" + e.Code + "]. " + e.Remedy
	}
	return world.Visible(line)
}

// String renders the problem as one line.
func (p Problem) String() string {
	return world.Visible(strings.TrimPrefix(fmt.Sprintf("%s: %s [%s]. %s", p.Node, p.Message, p.Code, p.Remedy), ": "))
}

// String renders the status as text.
func (s Status) String() string {
	var out page
	out.paragraph(s.lead()...)
	var members, dirs [][]string
	for _, m := range s.Members {
		members = append(members, []string{m.Node, m.ID, m.role(), cmp.Or(m.Version, "-"), cmp.Or(strings.Join(m.ClientURLs, ","), "-"), m.Vitals.Database(), m.Detail})
	}
	out.table("Members", members)
	for _, d := range s.DataDirs {
		dirs = append(dirs, []string{d.Node, d.State, d.describe()})
	}
	out.table("Data dirs", dirs)
	s.renderCertificates(&out)
	if n := s.Subnets; n != nil {
		out.paragraph(fmt.Sprintf("Subnets: %d of %s have their subnets; %d of %d subnets are in use", n.Present, world.Count(n.Wanted, "node"), n.Used, n.Capacity))
	}
	s.Machines.render(&out)
	s.Backup.render(&out)
	s.Comparison.render(&out)
	s.Latency.render(&out, s.RefusesWrites)
	s.Contents.render(&out)
	var watchers [][]string
	for _, w := range s.Watchers {
		watchers = append(watchers, append(w.cells(), strings.TrimSpace(fmt.Sprintf("%s %.12s", w.Role, w.Commit))))
	}
	out.table("Watchers", watchers)
	out.problems("Problems", s.Problems)
	out.problems("Warnings", s.Warnings)
	return out.text()
}

func (m Member) role() string {
	switch {
	case m.Leader:
		return "leader"
	case m.Learner:
		return "learner"
	}
	return "voter"
}

func (d DataDir) describe() string {
	text := d.Detail
	if d.CleanupOwed {
		text += "; cleanup is owed"
	}
	if n := len(d.Quarantined); n > 0 {
		text += fmt.Sprintf("; %d in quarantine", n)
	}
	return text
}

// Command returns the quorate command for a configuration's folder, in backquotes and ready to paste, as messages show it.
func Command(verb, dir string) string { return world.Command(verb, world.ShellWord(dir)) }
