package power

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// refusalPatience is how long a refused request is tried again. iDRAC10, for example, refuses On for a while after the power went off.
const refusalPatience = 30 * time.Second

// redfish drives one ComputerSystem.
type redfish struct {
	session *session
	// path and reset are set by read.
	path  string
	reset resetAction
}

type resetAction struct {
	Target  string
	Allowed []string `json:"ResetType@Redfish.AllowableValues"`
}

func (r *redfish) read(ctx context.Context) (world.Power, error) {
	if r.path == "" {
		path, err := r.findSystem(ctx)
		if err != nil {
			return "", err
		}
		r.path = path
	}
	var system struct {
		Type       string `json:"@odata.type"`
		PowerState string
		Actions    struct {
			Reset resetAction `json:"#ComputerSystem.Reset"`
		}
	}
	if err := r.session.get(ctx, r.path, &system); err != nil {
		return "", err
	}
	r.reset = system.Actions.Reset
	// A chassis and a manager have a PowerState too, which is not the machine's.
	if r.reset.Target == "" && !strings.HasPrefix(system.Type, "#ComputerSystem.") {
		return "", &failure{cause: "the path is not that of a system", said: r.path, remedy: "Name a system such as /redfish/v1/Systems/1, or leave the path out."}
	}
	switch system.PowerState {
	case "On":
		return world.PowerOn, nil
	case "Off":
		return world.PowerOff, nil
	}
	return world.PowerChanging, nil
}

func (r *redfish) findSystem(ctx context.Context) (string, error) {
	if path := r.session.address.EscapedPath(); path != "" && path+"/" != serviceRoot {
		return path, nil
	}
	var systems struct {
		Members  []link
		NextPage string `json:"Members@odata.nextLink"`
	}
	if err := r.session.get(ctx, r.session.systems, &systems); err != nil {
		return "", err
	}
	var paths []string
	for _, member := range systems.Members {
		paths = append(paths, member.ID)
	}
	switch {
	case len(paths) > 1 || systems.NextPage != "":
		return "", &failure{cause: "the BMC has several systems", said: strings.Join(paths, ", "), remedy: "Add the path of this machine's system to the address."}
	case len(paths) == 0:
		return "", &failure{cause: "the BMC lists no system", remedy: "Check that the address is that of the machine's own BMC."}
	}
	return paths[0], nil
}

func (r *redfish) request(ctx context.Context, to world.Power) error {
	for giveUp := time.Now().Add(refusalPatience); ; {
		target := cmp.Or(r.reset.Target, strings.TrimSuffix(r.path, "/")+"/Actions/ComputerSystem.Reset")
		answer, err := r.session.send(ctx, http.MethodPost, target, map[string]string{"ResetType": r.reset.typeFor(to)})
		if err != nil {
			return err
		}
		refusal := answer.refusal()
		if answer.ok() {
			if refusal, err = r.awaitTask(ctx, answer); refusal == nil {
				return err
			}
		}
		// Each vendor has its own way to say that the machine is in that state already.
		if state, _ := r.read(ctx); state == to {
			return nil
		}
		if !answer.transient() || time.Now().After(giveUp) || !timing.Sleep(ctx, answer.pause()) {
			return refusal
		}
	}
}

// typeFor returns the ResetType for that state. The BMC's list of allowed values is only advice, since it may be missing or
// garbled. There is no substitute for ForceOff: a hung machine ignores a shutdown, and the power button toggles.
func (a resetAction) typeFor(to world.Power) string {
	switch {
	case to == world.PowerOff:
		return "ForceOff"
	case slices.Contains(a.Allowed, "ForceOn") && !slices.Contains(a.Allowed, "On"):
		return "ForceOn"
	}
	return "On"
}

// awaitTask follows the task that an accepted request may have begun, and returns the failure if that task fails. A
// task that cannot be followed counts as accepted, since the caller reads the power afterwards.
func (r *redfish) awaitTask(ctx context.Context, answer reply) (*failure, error) {
	monitor := answer.header.Get("Location")
	if at, err := r.session.address.Parse(monitor); answer.status != http.StatusAccepted || monitor == "" || err != nil || !r.session.owns(at) {
		return nil, nil
	}
	for timing.Sleep(ctx, answer.pause()) {
		var err error
		if answer, err = r.session.send(ctx, http.MethodGet, monitor, nil); err != nil {
			return nil, err
		}
		var task struct{ TaskState, TaskStatus string }
		_ = json.Unmarshal(answer.body, &task) // A monitor ends with the action's own answer, which may be empty.
		switch {
		case answer.status == http.StatusNotFound || answer.status == http.StatusGone:
			return nil, nil
		case answer.status == http.StatusServiceUnavailable:
		case !answer.ok():
			return answer.refusal(), nil
		case slices.Contains([]string{"Exception", "Killed", "Cancelled"}, task.TaskState) || task.TaskStatus == "Critical":
			return &failure{cause: "the BMC's task failed", said: answer.messages(), remedy: "Look at the BMC's event log."}, nil
		case task.TaskState == "Completed" || task.TaskState == "" && answer.status != http.StatusAccepted:
			return nil, nil
		}
	}
	return nil, &failure{cause: "the BMC accepted the request, but its task has not ended", said: answer.messages(), remedy: "Look at the BMC's queue of tasks."}
}
