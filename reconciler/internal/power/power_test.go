package power_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/power/powertest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// machine starts with its power on.
type machine struct{ off atomic.Bool }

func (m *machine) Powered() bool    { return !m.off.Load() }
func (m *machine) SetPower(on bool) { m.off.Store(!on) }

var must = etcdtest.Must

func eachProtocol(t *testing.T, test func(*testing.T, *machine, *powertest.BMC)) {
	t.Run("redfish", func(t *testing.T) {
		m := &machine{}
		test(t, m, powertest.Redfish(t, m))
	})
	t.Run("ipmi", func(t *testing.T) {
		m := &machine{}
		test(t, m, powertest.IPMI(t, m))
	})
}

func file(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func wantState(t *testing.T, bmc schema.BMC, want world.Power) {
	t.Helper()
	if got, err := new(power.Client).Read(t.Context(), bmc); got != want || err != nil {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func wantActions(t *testing.T, b *powertest.BMC, want ...string) {
	t.Helper()
	if got := b.Actions(); !slices.Equal(got, want) {
		t.Fatalf("the BMC was asked for %q, want %q", got, want)
	}
}

// wantError also checks what holds for every error.
func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if e, ok := errors.AsType[*power.Error](err); !ok || e.BMC == "" || strings.ContainsFunc(e.Error(), unicode.IsControl) || len(e.Error()) > 1000 {
		t.Fatalf("got %#v, want a short, clean *power.Error", err)
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Errorf("the error lacks %q: %v", w, err)
		}
	}
}

func readError(t *testing.T, bmc schema.BMC) error {
	t.Helper()
	state, err := new(power.Client).Read(t.Context(), bmc)
	if err == nil || state != "" {
		t.Fatalf("read %q, %v; want only an error", state, err)
	}
	return err
}

// cycle asks for each state twice.
func cycle(t *testing.T, bmc schema.BMC) {
	t.Helper()
	wantState(t, bmc, world.PowerOn)
	for _, to := range []world.Power{world.PowerOff, world.PowerOn} {
		must(t, new(power.Client).Switch(t.Context(), bmc, to))
		must(t, new(power.Client).Switch(t.Context(), bmc, to))
		wantState(t, bmc, to)
	}
}

func TestSwitchAsksOnlyForAChange(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ *machine, b *powertest.BMC) {
		cycle(t, b.Schema())
		wantError(t, new(power.Client).Switch(t.Context(), b.Schema(), world.PowerChanging), "cannot be switched")
		wantActions(t, b, "off", "on")
	})
}

func TestPasswordIsReadAtEachCall(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ *machine, b *powertest.BMC) {
		bmc := b.Schema()
		for content, words := range map[string]string{
			"wrong\n":                 "the user or the password was refused",
			"\n":                      "is empty",
			b.Password() + "\nmore\n": "several lines",
		} {
			must(t, os.WriteFile(bmc.PasswordFile, []byte(content), 0o600))
			wantError(t, new(power.Client).Switch(t.Context(), bmc, world.PowerOff), "127.0.0.1", words)
		}
		must(t, os.Remove(bmc.PasswordFile))
		wantError(t, readError(t, bmc), "cannot read the passwordFile", bmc.PasswordFile)
		must(t, os.WriteFile(bmc.PasswordFile, []byte("\ufeff"+b.Password()+"\r\n"), 0o600))
		wantState(t, bmc, world.PowerOn)
		wantActions(t, b)
	})
}

func TestMuteBMCFailsOnTime(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ *machine, b *powertest.BMC) {
		b.Mute(true)
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		began := time.Now()
		err := new(power.Client).Switch(ctx, b.Schema(), world.PowerOff)
		wantError(t, err, "no answer in time", "can reach the BMC")
		if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took > 5*time.Second {
			t.Errorf("got %v after %v, want the deadline at once", err, took)
		}
		b.Mute(false)
		wantState(t, b.Schema(), world.PowerOn)
		wantActions(t, b)
	})
}

func TestCUELoadsAsSchema(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ *machine, b *powertest.BMC) {
		config, err := schema.LoadFiles(schema.Files{Dir: t.TempDir(), Content: map[string][]byte{"cluster.cue": []byte(
			`package cluster
			cluster: name: "lab"
			nodes: a: {address: "127.0.0.1", role: "etcd", etcd: access: "local", bmc: ` + b.CUE() + "}\n")}})
		must(t, err)
		want := b.Schema()
		if diff := cmp.Diff(&want, config.Nodes[0].BMC); diff != "" {
			t.Error(diff)
		}
	})
}
