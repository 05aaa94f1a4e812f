package power

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The bounds on the pause between two requests, whatever a BMC asks for.
const (
	minPause     = 100 * time.Millisecond
	defaultPause = time.Second
	maxPause     = 30 * time.Second
)

// reply is a Redfish service's answer.
type reply struct {
	// request is the method and the path.
	request string
	status  int
	header  http.Header
	body    []byte
}

// ok reports success, and goes by the status alone: iLO wraps even its successes in an "error" member.
func (r reply) ok() bool { return r.status/100 == 2 }

// transient reports whether the same request may succeed soon. Vendors use these
// statuses both for a machine that is in the state already, and for one that is not ready for it.
func (r reply) transient() bool {
	return r.status == http.StatusConflict || r.status == http.StatusServiceUnavailable ||
		r.status == http.StatusBadRequest && strings.Contains(string(r.body), "InvalidOperationForSystemState")
}

// pause is how long to wait before asking again.
func (r reply) pause() time.Duration {
	pause, after := defaultPause, r.header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(after); err == nil {
		// A BMC's clock is often wrong, so its Retry-After date is compared only with its own Date header.
		if now, err := http.ParseTime(r.header.Get("Date")); err == nil {
			pause = date.Sub(now)
		}
	}
	return min(max(pause, minPause), maxPause)
}

// messages returns the words of an error or of a task.
func (r reply) messages() string {
	type message struct{ Message, MessageID string }
	var body struct {
		Messages []message
		Error    struct {
			Message string
			Details []message `json:"@Message.ExtendedInfo"`
		}
	}
	_ = json.Unmarshal(r.body, &body) // A page of HTML has nothing to add to the status.
	var words []string
	for _, m := range append(body.Error.Details, body.Messages...) {
		words = append(words, cmp.Or(m.Message, m.MessageID))
	}
	return cmp.Or(strings.Join(words, " "), body.Error.Message)
}

func (r reply) refusal() *failure {
	f := &failure{
		cause:  strings.TrimSpace(fmt.Sprintf("it answered %d %s", r.status, http.StatusText(r.status))),
		said:   strings.TrimSuffix(r.request+": "+r.messages(), ": "),
		remedy: "Look at the BMC's event log.",
	}
	switch r.status {
	case http.StatusUnauthorized:
		f.cause, f.remedy = "the user or the password was refused", loginRemedy
	case http.StatusForbidden:
		f.remedy = "Give the user a role that may switch the power, and check that its password has not expired."
	case http.StatusNotFound:
		f.remedy = "Check the path in the address, or leave the path out so that Quorate finds the system."
	}
	return f
}
