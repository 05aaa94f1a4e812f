package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
)

func (c *cli) probeCommand() *cobra.Command {
	var opts reconciler.ProbeOptions
	cmd := &cobra.Command{
		Use:   "probe --endpoint URL",
		Short: "Tell whether one member is alive, whatever its peers are doing",
		Long: `Tell whether one member is alive, whatever its peers are doing.

The command exits 0 if the member is alive, and 1 if it is not. The command needs no configuration
and no login.

Give the member's metrics URL, or else its peer URL. A client URL works too, but a member that
starts without a quorum answers nothing on its client URL, and so looks frozen.`,
		Example: "  quorate probe --endpoint http://127.0.0.1:2381",
		Args:    atMost(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Endpoint == "" {
				return usageError(cmd, errors.New("--endpoint is needed"))
			}
			if cmd.Flag("timeout").Changed && opts.Timeout <= 0 {
				return usageError(cmd, errors.New("--timeout must be more than zero"))
			}
			result, err := reconciler.Probe(cmd.Context(), opts)
			if err != nil {
				return err
			}
			if result.Alive || c.output == jsonText {
				err = c.print(result)
			}
			if !result.Alive {
				err = cmp.Or(errors.New(result.String()), err)
			}
			return err
		},
	}
	c.outputFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.Endpoint, "endpoint", "", "probe the member at this metrics, peer or client `URL`")
	flags.DurationVar(&opts.Timeout, "timeout", 0, "give up after this long in all (default 5s)")
	flags.StringVar(&opts.TLS.CAFile, "cacert", "", "trust the authority in this `file`, which signed the member's certificate (default: the system's authorities)")
	flags.StringVar(&opts.TLS.CertFile, "cert", "", "present the client certificate in this `file`")
	flags.StringVar(&opts.TLS.KeyFile, "key", "", "read the client certificate's key from this `file`")
	return cmd
}
