openapi: 3.0.3
info:
  title: ratewatch
  version: "1"
  description: >-
    The admin API. Every route needs the token. A JSON body has at most 256 KiB. Unknown fields and query
    parameters are refused. A topic or an id in a path is percent-encoded, slashes too.
security:
  - token: []

paths:
  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: This file
      responses:
        "200": {description: The description., content: {application/yaml: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/events:
    post:
      operationId: publish
      tags: [events]
      summary: Publish a version of a topic
      description: >-
        The event is committed before the answer. Repeating the newest version is harmless. An older one, or the
        same one with other content, gets 409. A traceparent header links each delivery attempt to the caller's trace.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Publication"}}}
      responses:
        "202": {description: It is stored., content: {application/json: {schema: {$ref: "#/components/schemas/Published"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/fanouts:
    get:
      operationId: listFanouts
      tags: [events]
      summary: List the unfinished topics that have the most left to do
      parameters: [{$ref: "#/components/parameters/limit"}]
      responses:
        "200":
          description: The topics.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties: {items: {type: array, items: {$ref: "#/components/schemas/Progress"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/topics/{topic}:
    get:
      operationId: getProgress
      tags: [events]
      summary: Show how far a topic's fan-out has come
      parameters: [{$ref: "#/components/parameters/topic"}]
      responses:
        "200": {description: The progress., content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/topics/{topic}/versions/{version}/audience:
    get:
      operationId: listAudience
      tags: [events]
      summary: List who was eligible for a version, as they were then
      parameters:
        - $ref: "#/components/parameters/topic"
        - {name: version, in: path, required: true, schema: {type: integer, format: int64, minimum: 1}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200": {$ref: "#/components/responses/Watchers"}
        default: {$ref: "#/components/responses/Error"}

  /v1/topics/{topic}/watchers:
    get:
      operationId: listWatchers
      tags: [watchers]
      summary: List a topic's watchers in order of id
      parameters:
        - $ref: "#/components/parameters/topic"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200": {$ref: "#/components/responses/Watchers"}
        default: {$ref: "#/components/responses/Error"}
  /v1/topics/{topic}/watchers/{id}:
    parameters:
      - $ref: "#/components/parameters/topic"
      - {name: id, in: path, required: true, schema: {type: string, maxLength: 256}}
    get:
      operationId: getWatcher
      tags: [watchers]
      summary: Show a watcher
      responses:
        "200": {$ref: "#/components/responses/Watcher"}
        default: {$ref: "#/components/responses/Error"}
    put:
      operationId: putWatcher
      tags: [watchers]
      summary: Add or replace a watcher
      description: One who has unsubscribed stays so.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Subscription"}}}
      responses:
        "200": {$ref: "#/components/responses/Watcher"}
        default: {$ref: "#/components/responses/Error"}
    patch:
      operationId: patchWatcher
      tags: [watchers]
      summary: Change some of a watcher's fields
      description: Null removes a threshold, and an empty secret removes the secret. Only this undoes an unsubscribe.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Amendment"}}}
      responses:
        "200": {$ref: "#/components/responses/Watcher"}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: removeWatcher
      tags: [watchers]
      summary: Remove a watcher
      responses:
        "204": {description: The watcher is removed.}
        default: {$ref: "#/components/responses/Error"}
  /v1/watchers/import:
    post:
      operationId: importWatchers
      tags: [watchers]
      summary: Add or replace all the watchers in a file, or none
      description: >-
        The body is CSV or JSON Lines, whatever its content type, with the columns id and address and any of topic,
        channel, secret, muted, unsubscribed, above, below and percent. It has at most 16 GiB. A refusal names the line.
      parameters:
        - {name: topic, in: query, description: For rows that have none., schema: {type: string}}
        - {name: channel, in: query, description: For rows that have none., schema: {type: string}}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: Every row is imported.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [imported]
                properties:
                  imported: {type: integer, format: int64}
                  ignored_columns: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /v1/deliveries:
    get:
      operationId: listDeliveries
      tags: [deliveries]
      summary: List deliveries, the newest first; or, within a topic, by recipient and version
      parameters:
        - $ref: "#/components/parameters/ofTopic"
        - $ref: "#/components/parameters/ofVersion"
        - $ref: "#/components/parameters/ofWatcher"
        - $ref: "#/components/parameters/ofChannel"
        - $ref: "#/components/parameters/ofLane"
        - $ref: "#/components/parameters/ofState"
        - {name: dead, in: query, description: Only dead letters., schema: {type: boolean}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of deliveries.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Delivery"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Error"}
  /v1/deliveries/retry:
    post:
      operationId: retryDeliveries
      tags: [deliveries]
      summary: Send again the dead letters that the parameters select, or all of them
      parameters:
        - $ref: "#/components/parameters/ofTopic"
        - $ref: "#/components/parameters/ofVersion"
        - $ref: "#/components/parameters/ofWatcher"
        - $ref: "#/components/parameters/ofChannel"
        - $ref: "#/components/parameters/ofLane"
        - $ref: "#/components/parameters/ofState"
      responses:
        "200": {$ref: "#/components/responses/Retried"}
        default: {$ref: "#/components/responses/Error"}
  /v1/deliveries/{id}:
    get:
      operationId: getDelivery
      tags: [deliveries]
      summary: Explain a delivery
      parameters: [{$ref: "#/components/parameters/delivery"}]
      responses:
        "200": {description: The delivery., content: {application/json: {schema: {$ref: "#/components/schemas/Delivery"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/deliveries/{id}/retry:
    post:
      operationId: retryDelivery
      tags: [deliveries]
      summary: Send a dead letter again, under the same id
      parameters: [{$ref: "#/components/parameters/delivery"}]
      responses:
        "200": {$ref: "#/components/responses/Retried"}
        default: {$ref: "#/components/responses/Error"}

  /v1/silences:
    get:
      operationId: listSilences
      tags: [silences]
      summary: List the silences in force
      responses:
        "200":
          description: The silences, the first to end first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties: {items: {type: array, items: {$ref: "#/components/schemas/Silence"}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: addSilence
      tags: [silences]
      summary: Mute the events whose labels match
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Give either for or until.
              additionalProperties: false
              required: [matchers]
              properties:
                matchers: {$ref: "#/components/schemas/Matchers"}
                for: {type: string, example: 2h}
                until: {type: string, format: date-time}
                comment: {type: string, maxLength: 2048}
      responses:
        "201": {description: The silence., content: {application/json: {schema: {$ref: "#/components/schemas/Silence"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/silences/{id}:
    delete:
      operationId: removeSilence
      tags: [silences]
      summary: End a silence now
      parameters: [{name: id, in: path, required: true, schema: {type: integer, format: int64}}]
      responses:
        "204": {description: It has ended.}
        default: {$ref: "#/components/responses/Error"}

  /v1/lanes:
    get:
      operationId: getLanes
      tags: [lanes]
      summary: Show the lanes and the channels
      responses:
        "200": {description: Their state., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/lanes/{lane}/pause:
    post:
      operationId: pauseLane
      tags: [lanes]
      summary: Hold back a lane on every node, and across restarts
      parameters: [{$ref: "#/components/parameters/lane"}]
      responses:
        "204": {description: It is paused.}
        default: {$ref: "#/components/responses/Error"}
  /v1/lanes/{lane}/resume:
    post:
      operationId: resumeLane
      tags: [lanes]
      summary: Undo a pause
      parameters: [{$ref: "#/components/parameters/lane"}]
      responses:
        "204": {description: It is running.}
        default: {$ref: "#/components/responses/Error"}
  /v1/channels/{name}/test:
    post:
      operationId: testChannel
      tags: [lanes]
      summary: Send a test message through a channel, at once
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                address: {type: string, description: Send it as if to a watcher with this address.}
      responses:
        "200":
          description: What the provider said.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [accepted]
                properties: {accepted: {type: boolean}, detail: {type: string}}
        default: {$ref: "#/components/responses/Error"}

  /v1/status:
    get:
      operationId: getStatus
      tags: [rates]
      summary: Describe this node and its peers, with their rules and notices
      responses:
        "200": {description: It is at most a second or two old., content: {application/json: {schema: {$ref: "#/components/schemas/Nodes"}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/top:
    get:
      operationId: listTop
      tags: [rates]
      summary: List each rule's 20 subjects that are nearest their threshold, in the whole fleet
      responses:
        "200":
          description: By rule, the highest share first.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties: {items: {type: array, items: {$ref: "#/components/schemas/Usage"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/lookup:
    post:
      operationId: lookUp
      tags: [rates]
      summary: Show where a subject stands against each rule that its parts are enough for
      description: It changes nothing. It is a POST so that a raw key is never part of a URL.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              minProperties: 1
              properties:
                key:
                  type: string
                  description: >-
                    A raw key, or a fingerprint that begins with "sha256:". Bare hex digits are a fingerprint only if
                    that one has a count or an alert.
                ip: {type: string}
                customer: {type: string}
                route: {type: string}
      responses:
        "200":
          description: The subject as it was understood, and its counts.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [subject, usage]
                properties:
                  subject: {$ref: "#/components/schemas/Subject"}
                  usage: {type: array, items: {$ref: "#/components/schemas/Usage"}}
        default: {$ref: "#/components/responses/Error"}
  /v1/survey:
    get:
      operationId: getSurvey
      tags: [rates]
      summary: Say how high each rule's counts have gone on this node, whatever its threshold
      responses:
        "200": {description: One for each rule., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Survey"}}}}}
        default: {$ref: "#/components/responses/Error"}

  /v1/alerts:
    get:
      operationId: listAlerts
      tags: [alerts]
      summary: List firing alerts by when they fired, or past ones by when they resolved, the latest first
      parameters:
        - {name: state, in: query, schema: {type: string, enum: [firing, resolved], default: firing}}
        - {name: urgent, in: query, description: Only those in the critical lane that are no dry run., schema: {type: boolean, default: false}}
        - {name: rule, in: query, schema: {type: string}}
        - {name: key, in: query, description: "A fingerprint, never a raw key.", schema: {type: string}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of alerts.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items, open]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Alert"}}
                  next: {$ref: "#/components/schemas/Next"}
                  open: {type: integer, format: int64, description: "How many are firing in all, whatever the parameters."}
        default: {$ref: "#/components/responses/Error"}
  /v1/alerts/{id}:
    get:
      operationId: getAlert
      tags: [alerts]
      summary: Show an alert
      description: Its deliveries have the topic alert.ID.
      parameters: [{name: id, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The alert., content: {application/json: {schema: {$ref: "#/components/schemas/Alert"}}}}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    topic: {name: topic, in: path, required: true, schema: {type: string, maxLength: 512}}
    delivery: {name: id, in: path, required: true, description: The message id that the provider gets., schema: {type: string}}
    lane: {name: lane, in: path, required: true, schema: {type: string, enum: [bulk, low]}}
    after: {name: after, in: query, description: The "next" of the page before., schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    ofTopic: {name: topic, in: query, schema: {type: string}}
    ofVersion: {name: version, in: query, schema: {type: integer, format: int64, minimum: 1}}
    ofWatcher: {name: watcher, in: query, schema: {type: string}}
    ofChannel: {name: channel, in: query, schema: {type: string}}
    ofLane: {name: lane, in: query, schema: {$ref: "#/components/schemas/Lane"}}
    ofState: {name: state, in: query, explode: false, schema: {type: array, items: {$ref: "#/components/schemas/State"}}}

  responses:
    Error:
      description: >-
        400 for a request that can never succeed, 401 without the token, 404 for something unknown, 409 for a conflict
        with what is stored, 413 for a body over its limit. After 429 (a backlog is full) and 503 (the database failed), try again.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error]
            properties: {error: {type: string, description: Names the field or the line at fault.}}
    Watcher:
      description: The watcher. A secret is never shown.
      content: {application/json: {schema: {$ref: "#/components/schemas/Watcher"}}}
    Watchers:
      description: A page of watchers.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [items]
            properties:
              items: {type: array, items: {$ref: "#/components/schemas/Watcher"}}
              next: {$ref: "#/components/schemas/Next"}
    Retried:
      description: How many will be sent again.
      content:
        application/json:
          schema: {type: object, additionalProperties: false, required: [retried], properties: {retried: {type: integer, format: int64}}}

  schemas:
    Next: {type: string, description: Pass it as "after" for the rest. It is absent once the list has ended.}
    Lane: {type: string, enum: [critical, bulk, low]}
    State:
      type: string
      description: The last four are dead letters.
      enum: [pending, sending, accepted, delivered, superseded, silenced, merged, skipped, failed, unknown, expired, dropped]
    Publication:
      type: object
      additionalProperties: false
      required: [topic, version]
      properties:
        topic: {type: string, maxLength: 512, example: sku.42}
        version: {type: integer, format: int64, minimum: 1, description: It rises with each change; there may be gaps.}
        value: {type: number, description: What watchers' thresholds are held against.}
        payload: {nullable: true, description: "Any JSON of at most 64 KiB and 128 levels, passed on to webhooks."}
        summary: {type: string, maxLength: 2048, description: The message for channels that people read.}
        labels: {type: object, maxProperties: 32, additionalProperties: {type: string}, description: For silences to match.}
    Published:
      type: object
      additionalProperties: false
      required: [topic, version, lane, policy, repeat]
      properties:
        topic: {type: string}
        version: {type: integer, format: int64}
        lane: {$ref: "#/components/schemas/Lane"}
        policy: {type: string, enum: [every, latest, debounce, epoch]}
        repeat: {type: boolean, description: "It was already stored, so nothing happened."}
    Progress:
      type: object
      additionalProperties: false
      required: [topic, version, finished, done, left, counting, rate, seconds_left]
      properties:
        topic: {type: string}
        version: {type: integer, format: int64, description: The newest.}
        finished: {type: boolean}
        done: {type: integer, format: int64}
        left: {type: integer, format: int64}
        counting: {type: boolean, description: Part of the audience is not in "left" yet.}
        rate: {type: number, description: Deliveries a second.}
        seconds_left: {type: number, description: Zero when it cannot be told.}
        oldest_waiting: {type: string, format: date-time}
    Subscription:
      type: object
      additionalProperties: false
      required: [channel, address]
      properties:
        channel: {type: string}
        address: {type: string, maxLength: 2048}
        secret: {type: string, maxLength: 256, description: Signs this watcher's webhooks in place of the channel's secret.}
        muted: {type: boolean}
        above: {type: number, description: Only values above this.}
        below: {type: number, description: Only values below this.}
        percent: {type: number, description: Only changes of this many percent or more.}
    Amendment:
      type: object
      additionalProperties: false
      properties:
        channel: {type: string}
        address: {type: string, maxLength: 2048}
        secret: {type: string, maxLength: 256}
        unsubscribed: {type: boolean}
        muted: {type: boolean}
        above: {type: number, nullable: true}
        below: {type: number, nullable: true}
        percent: {type: number, nullable: true}
    Watcher:
      type: object
      additionalProperties: false
      required: [topic, id, channel, address]
      properties:
        topic: {type: string}
        id: {type: string}
        channel: {type: string}
        address: {type: string}
        unsubscribed: {type: boolean}
        gone: {type: boolean, description: The provider said that the address no longer exists. Any change clears it.}
        muted: {type: boolean}
        above: {type: number}
        below: {type: number}
        percent: {type: number}
    Delivery:
      type: object
      additionalProperties: false
      required: [id, topic, version, type, summary, channel, lane, state, attempts, unknowns, explanation, created]
      properties:
        id: {type: string}
        topic: {type: string}
        version: {type: integer, format: int64}
        type: {type: string}
        summary: {type: string}
        watcher: {type: string, description: Absent for the channel's own destination.}
        channel: {type: string}
        lane: {$ref: "#/components/schemas/Lane"}
        state: {$ref: "#/components/schemas/State"}
        attempts: {type: integer}
        unknowns: {type: integer, description: Attempts that may or may not have arrived.}
        detail: {type: string, description: Of the last attempt or decision.}
        explanation: {type: string, description: A sentence on where it stands and why.}
        created: {type: string, format: date-time}
        next_attempt: {type: string, format: date-time}
        ended: {type: string, format: date-time}
    Matchers:
      type: object
      description: >-
        All must hold, and * stands for any text. Alerts have the labels rule, key, route, ip, customer and level.
        Published events have topic and their own labels.
      minProperties: 1
      maxProperties: 32
      additionalProperties: {type: string}
    Silence:
      type: object
      additionalProperties: false
      required: [id, matchers, created, until]
      properties:
        id: {type: integer, format: int64}
        matchers: {$ref: "#/components/schemas/Matchers"}
        comment: {type: string}
        created: {type: string, format: date-time}
        until: {type: string, format: date-time}
        warning: {type: string, description: "Only in the answer that makes it, when no node has a rule that it matches."}
    Status:
      type: object
      description: Backlogs are the fleet's. Counts and breakers are this node's, since it started.
      additionalProperties: false
      required: [lanes, channels, dead_letters]
      properties:
        lanes: {type: array, items: {$ref: "#/components/schemas/LaneStatus"}}
        channels: {type: array, items: {$ref: "#/components/schemas/ChannelStatus"}}
        dead_letters: {type: integer, description: "It stops counting at 100,000."}
        outage: {type: string, description: "The database's last error, while it lasts."}
    Load:
      type: object
      additionalProperties: false
      required: [depth, ended, unknowns, duplicates]
      properties: &load
        depth: {type: integer, format: int64, description: Deliveries that wait.}
        oldest: {type: string, format: date-time}
        ended: {type: object, additionalProperties: {type: integer, format: int64}, description: Deliveries by the state that they ended in.}
        unknowns: {type: integer, format: int64, description: Attempts with no answer.}
        duplicates: {type: integer, format: int64, description: Attempts made after such an attempt.}
    LaneStatus:
      type: object
      additionalProperties: false
      required: [lane, paused, fanouts, depth, ended, unknowns, duplicates]
      properties:
        <<: *load
        lane: {$ref: "#/components/schemas/Lane"}
        paused: {type: boolean}
        rate: {type: string, example: 5000/s}
        fanouts: {type: integer, format: int64, description: Ranges of watchers that are yet to become deliveries.}
    ChannelStatus:
      type: object
      additionalProperties: false
      required: [name, kind, rate, open_breakers, lanes, depth, ended, unknowns, duplicates]
      properties:
        <<: *load
        name: {type: string}
        kind: {type: string, enum: [webhook, slack, pagerduty, smtp, alertmanager]}
        rate: {type: string, example: 100/s}
        open_breakers: {type: integer}
        held_until: {type: string, format: date-time, description: Its own destination asked for a pause.}
        last_error: {type: string}
        lanes: {type: object, additionalProperties: {$ref: "#/components/schemas/Load"}}
    Subject:
      type: object
      description: It is empty for a rule that counts everything together.
      additionalProperties: false
      properties:
        key: {type: string, example: "sha256:9f86d081884c7d65"}
        route: {type: string}
        ip: {type: string, description: "An IPv4 address, or an IPv6 /64."}
        customer: {type: string}
        plan: {type: string}
    Usage:
      type: object
      additionalProperties: false
      required: [rule_id, rule, subject, count, threshold, share]
      properties:
        rule_id: {type: string}
        rule: {type: string}
        subject: {$ref: "#/components/schemas/Subject"}
        count: {type: integer, format: int64}
        threshold: {type: integer, format: int64}
        share: {type: number, description: The count divided by the threshold.}
        failing: {type: integer, format: int64, description: "For a ratio rule, how many of the count."}
        shape: {type: array, items: {type: integer, format: int64}, description: "The window in steps, the oldest first."}
    Alert:
      type: object
      additionalProperties: false
      required: [id, rule, subject, count, threshold, window, peak, lane, started_at, breached_at, history]
      properties:
        id: {type: string}
        rule: {type: string}
        scope: {type: string, description: The route that a rule from Envoy came with.}
        level: {type: string, example: 80%}
        subject: {$ref: "#/components/schemas/Subject"}
        count: {type: integer, format: int64, description: At the latest breach.}
        threshold: {type: integer, format: int64}
        window: {type: string, example: 10s}
        peak: {type: integer, format: int64}
        distinct: {type: string, enum: [network, ip, route, key], description: "What is counted, if not requests."}
        ratio:
          type: object
          additionalProperties: false
          required: [failing, total, over]
          properties: {failing: {type: integer, format: int64}, total: {type: integer, format: int64}, over: {type: string, example: 50%}}
        buckets: {type: array, items: {type: integer, format: int64}, description: "The window when it fired, the oldest step first."}
        lane: {$ref: "#/components/schemas/Lane"}
        dry_run: {type: boolean}
        started_at: {type: string, format: date-time}
        breached_at: {type: string, format: date-time, description: The latest breach.}
        resolved_at: {type: string, format: date-time}
        reason: {type: string, enum: [recovered, no_data, rule_changed]}
        silenced_until: {type: string, format: date-time, description: It is firing and a silence matches it.}
        request_id: {type: string, description: Of the request that fired it.}
        trace_id: {type: string}
        runbook: {type: string}
        history:
          type: array
          description: Each point is the highest count from its time until the next. Counts at or under clear are not recorded.
          items:
            type: object
            additionalProperties: false
            required: [time, count]
            properties: {time: {type: string, format: date-time}, count: {type: integer, format: int64}}
    Node:
      type: object
      additionalProperties: false
      required: &nodeFields [node, version, started_at, time, envoys, requests, rate, notifications, subjects, fleet, degraded, reload, rules, notices]
      properties: &node
        node: {type: string, description: The host's name.}
        version: {type: string}
        started_at: {type: string, format: date-time}
        time: {type: string, format: date-time}
        envoys: {type: integer, format: int64, description: Connections from Envoy now.}
        requests: {type: integer, format: int64}
        rate: {type: number, description: "Requests a second, lately."}
        notifications: {type: integer, format: int64}
        subjects: {type: integer, format: int64}
        fleet: {type: boolean, description: Counts are added up with other nodes'.}
        degraded: {type: boolean, description: It is cut off from them just now.}
        reload:
          type: object
          description: The last attempt to load the configuration. After an error the one before is still in force.
          additionalProperties: false
          required: [time]
          properties: {path: {type: string}, time: {type: string, format: date-time}, error: {type: string}}
        rules: {type: array, items: {$ref: "#/components/schemas/Rule"}}
        notices: {type: array, items: {$ref: "#/components/schemas/Notice"}}
    Nodes:
      type: object
      additionalProperties: false
      required: *nodeFields
      properties:
        <<: *node
        peers: {type: array, items: {$ref: "#/components/schemas/Node"}}
    Rule:
      type: object
      additionalProperties: false
      required: [id, name, origin, levels, matched, breaches]
      properties:
        id: {type: string, description: The same on every node that has the rule.}
        name: {type: string}
        origin: {type: string, enum: [file, default, envoy]}
        scope: {type: string, description: The route that a rule from Envoy came with.}
        ratio: {type: string, example: 50%}
        dry_run: {type: boolean}
        matched: {type: boolean, description: It has counted a request.}
        breaches: {type: integer, format: int64}
        levels:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [alerts_on, lane, notify]
            properties:
              alerts_on: {type: string, example: more than 3 requests in 1s per key}
              lane: {$ref: "#/components/schemas/Lane"}
              notify: {type: array, items: {type: string}}
              publish: {type: boolean}
    Notice:
      type: object
      additionalProperties: false
      required: [code, urgent, problem, remedy]
      properties:
        code: {type: string, example: no_envoy}
        about: {type: string, description: A rule or a route.}
        urgent: {type: boolean, description: Alerts are being lost or held up.}
        problem: {type: string}
        remedy: {type: string}
    Survey:
      type: object
      additionalProperties: false
      required: [rule, since, until, steps]
      properties:
        rule:
          type: object
          required: [id, checks]
          properties:
            id: {type: string}
            threshold: {type: integer, format: int64}
            checks:
              type: array
              description: One for each level.
              items: {type: object, required: [rule, per, window], properties: {rule: {type: string}, per: {type: string, example: key+route}, window: {type: string}}}
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
        steps:
          type: array
          description: What each threshold would have done, from 0 to the first that nobody passed. The figures err high.
          items:
            type: object
            additionalProperties: false
            required: [threshold, subjects, alerts]
            properties: {threshold: {type: integer, format: int64}, subjects: {type: integer, format: int64}, alerts: {type: integer, format: int64}}
