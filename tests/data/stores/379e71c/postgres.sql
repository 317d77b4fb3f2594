SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.epochgate_dispatch_id_schema (
    version bigint NOT NULL
);
CREATE TABLE public.epochgate_dispatch_ids (
    id bigint NOT NULL,
    expires timestamp with time zone NOT NULL
);
CREATE TABLE public.epochgate_editions (
    org text NOT NULL,
    epoch bigint NOT NULL,
    edition text NOT NULL
);
CREATE TABLE public.epochgate_history (
    org text NOT NULL,
    peer text NOT NULL,
    event text NOT NULL,
    capability text NOT NULL,
    at bigint NOT NULL,
    state text NOT NULL,
    record text NOT NULL
);
CREATE TABLE public.epochgate_history_schema (
    version bigint NOT NULL
);
CREATE TABLE public.epochgate_leases (
    org text NOT NULL,
    replica text NOT NULL,
    epoch bigint NOT NULL,
    expires timestamp with time zone NOT NULL
);
CREATE TABLE public.epochgate_peers (
    org text NOT NULL,
    peer text NOT NULL,
    floor bigint,
    quarantine bigint,
    releases bigint NOT NULL,
    revision bigint NOT NULL
);
CREATE TABLE public.epochgate_schema (
    version bigint NOT NULL
);
CREATE TABLE public.epochgate_task_holders (
    org text NOT NULL,
    replica text NOT NULL,
    expires timestamp with time zone NOT NULL
);
CREATE TABLE public.epochgate_task_schema (
    version bigint NOT NULL
);
CREATE TABLE public.epochgate_task_turns (
    org text NOT NULL,
    peer text NOT NULL,
    until timestamp with time zone NOT NULL
);
CREATE TABLE public.epochgate_tasks (
    org text NOT NULL,
    id text NOT NULL,
    peer text NOT NULL,
    capability text NOT NULL,
    agent text NOT NULL,
    handle text,
    state text NOT NULL,
    since bigint NOT NULL,
    looked bigint NOT NULL,
    due bigint,
    urgent bigint,
    holder text,
    revision bigint NOT NULL,
    record text NOT NULL
);
INSERT INTO public.epochgate_dispatch_id_schema VALUES (1);
INSERT INTO public.epochgate_dispatch_ids VALUES (-8503306556471735326, '2027-01-02 14:54:07.825195+00');
INSERT INTO public.epochgate_editions VALUES ('org-a', 9000000000000, '{"with_pauses":{"stamp":{"epoch":9000000000000,"digest":"sha256:12fcbfcd0fc87d57c797fb8cba51815a09489e714ce0debfd3faf82de4c52f75"},"policy":{"callers":{"org-b":"CONVERGED","org-c":"CONVERGED"},"capabilities":{"summarize":{"callers":["org-b","org-c"],"state":"CONVERGED","terms":{}}}},"policy_epochs":{"summarize":1798901047474},"inputs":"d5ae0b1a06bfb6aa6883580743d680c7c3b6a1f14cfc928f8963c8065e0e3561","pauses":[{"caller":"org-c","capability":null,"deny":true,"reason":"unpaid"}]}}');
INSERT INTO public.epochgate_history VALUES ('org-a', '', 'bump', '', 1798901047475848, '', '{"time":"2027-01-02T14:44:07.475848Z","event":"bump","reason":"start","epoch":1798901047474}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-b', 'epoch', '', 1798901047585282, '41', '{"time":"2027-01-02T14:44:07.585282Z","event":"epoch","peer":"org-b","reason":"bundle","epoch":41}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-b', 'verdict', 'summarize', 1798901047590154, 'DELEGATED -', '{"time":"2027-01-02T14:44:07.590154Z","event":"verdict","peer":"org-b","capability":"summarize","verdict":"DELEGATED"}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-b', 'epoch', '', 1798901047634240, '40', '{"time":"2027-01-02T14:44:07.63424Z","event":"epoch","peer":"org-b","reason":"bundle","epoch":40}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-b', 'quarantine', 'summarize', 1798901047634433, '', '{"time":"2027-01-02T14:44:07.634433Z","event":"quarantine","peer":"org-b","capability":"summarize","verdict":"EPOCH_REGRESSION","reason":"bundle","epoch":40}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-c', 'epoch', '', 1798901047640219, '41', '{"time":"2027-01-02T14:44:07.640219Z","event":"epoch","peer":"org-c","reason":"bundle","epoch":41}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-c', 'verdict', 'summarize', 1798901047641368, 'DELEGATED -', '{"time":"2027-01-02T14:44:07.641368Z","event":"verdict","peer":"org-c","capability":"summarize","verdict":"DELEGATED"}');
INSERT INTO public.epochgate_history VALUES ('org-a', '', 'bump', '', 1798901047806161, '', '{"time":"2027-01-02T14:44:07.806161Z","event":"bump","reason":"pause","epoch":1798901047803,"by":"ada"}');
INSERT INTO public.epochgate_history VALUES ('org-a', 'org-c', 'pause', '', 1798901047806199, '', '{"time":"2027-01-02T14:44:07.806199Z","event":"pause","peer":"org-c","verdict":"DENIED","reason":"unpaid","epoch":1798901047803,"by":"ada"}');
INSERT INTO public.epochgate_history VALUES ('org-a', '', 'bump', '', 1798901047852311, '', '{"time":"2027-01-02T14:44:07.852311Z","event":"bump","reason":"operator","epoch":9000000000000,"by":"ada"}');
INSERT INTO public.epochgate_history_schema VALUES (1);
INSERT INTO public.epochgate_peers VALUES ('org-a', 'org-b', 41, 40, 0, 1);
INSERT INTO public.epochgate_peers VALUES ('org-a', 'org-c', 41, NULL, 0, 0);
INSERT INTO public.epochgate_schema VALUES (2);
INSERT INTO public.epochgate_task_holders VALUES ('org-a', 'QsbSucO4JwHlpO7D_ptwZ8ffByCgucYl', '2027-01-02 14:44:08.867814+00');
INSERT INTO public.epochgate_task_schema VALUES (1);
INSERT INTO public.epochgate_task_turns VALUES ('org-a', 'org-c', '2027-01-02 14:44:08.815798+00');
INSERT INTO public.epochgate_tasks VALUES ('org-a', '54ad0da60222949e6ccbd64f29b824cd', 'org-c', 'summarize', '', 'c5338826055542566a6b21d0dab4ad64', 'done', 1798901047753, 1798901047751, NULL, NULL, 'QsbSucO4JwHlpO7D_ptwZ8ffByCgucYl', 2, '{"dispatch_id":"54ad0da60222949e6ccbd64f29b824cd","peer":"org-c","capability":"summarize","agent":null,"route":"/summarize","handle":{"binding":"http","id":"/jobs/7","path":"/jobs/7","key":"c5338826055542566a6b21d0dab4ad64","headers":[],"tenant":null,"meta":null},"credential":null,"epoch":41,"meanwhile":{"epoch":41,"rose":null,"verdict":null},"course":{"state":"done","reason":null,"since":1798901047753,"acknowledged":1798901047642,"looked":1798901047751,"limits":{"start_within":60000,"finish_within":1800000,"poll":100,"wait_within":604800000},"peer_state":"done","note":null,"waiting_since":null,"waited":0,"started":true,"ttl":null,"pause":0,"shown":1798901047751,"denied":null,"must_confirm":false,"next_look":1798901047853}}');
INSERT INTO public.epochgate_tasks VALUES ('org-a', 'ab01faa416a2b6a7fd0bdf63e1eb45a2', 'org-c', 'summarize', '', 'c5338826055542566a6b21d0dab4ad64', 'open', 1798901047780, 1798901048764, 1798901048866, 1798901107780, 'QsbSucO4JwHlpO7D_ptwZ8ffByCgucYl', 10, '{"dispatch_id":"ab01faa416a2b6a7fd0bdf63e1eb45a2","peer":"org-c","capability":"summarize","agent":null,"route":"/summarize","handle":{"binding":"http","id":"/jobs/7","path":"/jobs/7","key":"c5338826055542566a6b21d0dab4ad64","headers":[],"tenant":null,"meta":null},"credential":null,"epoch":41,"meanwhile":{"epoch":41,"rose":null,"verdict":null},"course":{"state":"open","reason":null,"since":1798901047780,"acknowledged":1798901047780,"looked":1798901048764,"limits":{"start_within":60000,"finish_within":1800000,"poll":100,"wait_within":604800000},"peer_state":"queued","note":null,"waiting_since":null,"waited":0,"started":false,"ttl":null,"pause":0,"shown":1798901048764,"denied":null,"must_confirm":false,"next_look":1798901048866}}');
ALTER TABLE ONLY public.epochgate_dispatch_ids
    ADD CONSTRAINT epochgate_dispatch_ids_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.epochgate_editions
    ADD CONSTRAINT epochgate_editions_pkey PRIMARY KEY (org);
ALTER TABLE ONLY public.epochgate_history
    ADD CONSTRAINT epochgate_history_pkey PRIMARY KEY (peer, org, event, capability, at);
ALTER TABLE ONLY public.epochgate_leases
    ADD CONSTRAINT epochgate_leases_pkey PRIMARY KEY (org, replica);
ALTER TABLE ONLY public.epochgate_peers
    ADD CONSTRAINT epochgate_peers_pkey PRIMARY KEY (org, peer);
ALTER TABLE ONLY public.epochgate_task_holders
    ADD CONSTRAINT epochgate_task_holders_pkey PRIMARY KEY (org, replica);
ALTER TABLE ONLY public.epochgate_task_turns
    ADD CONSTRAINT epochgate_task_turns_pkey PRIMARY KEY (org, peer);
ALTER TABLE ONLY public.epochgate_tasks
    ADD CONSTRAINT epochgate_tasks_pkey PRIMARY KEY (id, org);
CREATE INDEX epochgate_dispatch_ids_expires_idx ON public.epochgate_dispatch_ids USING btree (expires);
CREATE INDEX epochgate_history_by_time ON public.epochgate_history USING btree (at, org);
CREATE INDEX epochgate_tasks_by_due ON public.epochgate_tasks USING btree (peer, org, due, state) WHERE (due IS NOT NULL);
CREATE INDEX epochgate_tasks_by_handle ON public.epochgate_tasks USING btree (handle, org) WHERE (handle IS NOT NULL);
CREATE INDEX epochgate_tasks_by_state ON public.epochgate_tasks USING btree (state, org, since, id);
CREATE INDEX epochgate_tasks_by_task_id ON public.epochgate_tasks USING btree ("substring"(record, '"binding":"[a-z0-9_]+","id":"([^"]{0,200})'::text));
CREATE INDEX epochgate_tasks_by_urgent ON public.epochgate_tasks USING btree (peer, org, urgent) WHERE (urgent IS NOT NULL);
