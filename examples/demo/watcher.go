package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/report"
)

// watcher is a running `quorate watch`. Its events wait their turn, so that they do not mix with a command's output.
type watcher struct {
	cmd        *exec.Cmd
	events     chan report.Event
	complaints strings.Builder
}

func (d *demo) watch() error {
	args := []string{"watch", "--git", "./lab", "--poll", "1s", "--listen", strconv.Itoa(d.statusPort)}
	fmt.Printf("\n$ quorate %s &\n", strings.Join(args, " "))
	w := &watcher{cmd: d.command(d.quorate, append(args, "-o", "json")...), events: make(chan report.Event, 4096)}
	out, err := w.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	w.cmd.Stderr = &w.complaints
	if err := w.cmd.Start(); err != nil {
		return err
	}
	d.watcher = w
	go func() {
		defer close(w.events)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			var event report.Event
			if json.Unmarshal(lines.Bytes(), &event) == nil {
				w.events <- event
			}
		}
	}()
	return nil
}

// relay prints the events that have come, up to the first that is wanted, and reports whether there was one.
func (w *watcher) relay(wanted func(report.Event) bool) (bool, error) {
	for {
		select {
		case event, running := <-w.events:
			if !running {
				return false, errors.Join(w.cmd.Wait(), fmt.Errorf("the watcher has ended: %s", &w.complaints))
			}
			if event.Result != report.Started || strings.HasPrefix(event.Action, "source.") || strings.HasPrefix(event.Action, "watch.") {
				fmt.Println("watch | " + event.String())
			}
			if wanted(event) {
				return true, nil
			}
		default:
			return false, nil
		}
	}
}

func (w *watcher) stop() {
	_ = w.cmd.Process.Signal(syscall.SIGTERM)
	_ = w.cmd.Wait()
}

func (d *demo) awaitDone(action, node string) {
	d.do(func() error {
		return d.until(action+" "+node, func() (bool, error) {
			return d.watcher.relay(func(e report.Event) bool { return e.Result == report.Done && e.Action == action && e.Node == node })
		})
	})
}

// awaitHealth goes by the watcher's status server, and only by what that has observed from now on.
func (d *demo) awaitHealth(health report.Health) {
	began := time.Now()
	d.do(func() error {
		return d.until("the watcher to say "+string(health), func() (bool, error) {
			status, unheard := d.watchStatus()
			_, err := d.watcher.relay(func(report.Event) bool { return false })
			reached := unheard == nil && status.Health == health && status.ObservedAt.After(began) && (health != report.Healthy || status.Role == report.RoleActive)
			if reached {
				fmt.Printf("/status says %s, with %d of %d declared members serving.\n", status.Health, status.Serving, status.Declared)
			}
			return reached, err
		})
	})
}

func (d *demo) watchStatus() (status report.WatchStatus, err error) {
	err = d.ask(http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/status", d.statusPort), nil, &status)
	return status, err
}
