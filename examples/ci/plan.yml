# This workflow shows each pull request's plan as a comment and in the job's summary.
# Copy this file to .github/workflows/, and review.sh to .github/.
name: plan

# Never use pull_request_target here, because this job runs the pull request's own review.sh.
on: pull_request

permissions: {}

concurrency:
  group: plan-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    # The runner must reach the watcher's /observed, and nothing else of production.
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write
    env:
      # This is the configuration's folder. Each folder gets its own comment on the pull request.
      CLUSTER_DIR: prod
      COMMENT_FILE: quorate-plan.md
    steps:
      # This is the merge of the pull request, which is what the watcher will get.
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false

      - name: Install Quorate
        env:
          # Give the tag or the commit of the Quorate that the management host runs.
          VERSION: ${{ vars.QUORATE_VERSION }}
        run: go install "github.com/quorate/quorate/cmd/quorate@${VERSION:?Set the repository variable QUORATE_VERSION}"

      - name: Validate and plan
        id: plan
        env:
          # The URL is a secret only because a proxy in front of the watcher may want a password.
          QUORATE_OBSERVED: ${{ secrets.QUORATE_OBSERVED }}
        run: bash .github/review.sh plan

      # This step runs after a failure too, so that no older plan stays in the comment. A fork's token cannot write comments.
      - name: Comment
        if: ${{ !cancelled() && steps.plan.outcome != 'skipped' && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: bash .github/review.sh comment
