name: On call
kind: slack
url: ${SLACK_WEBHOOK_URL}
