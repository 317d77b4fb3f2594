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
CREATE TABLE public.epochgate_editions (
    org text NOT NULL,
    epoch bigint NOT NULL,
    edition text NOT NULL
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
INSERT INTO public.epochgate_editions VALUES ('org-a', 9000000000000, '{"stamp":{"epoch":9000000000000,"digest":"sha256:12fcbfcd0fc87d57c797fb8cba51815a09489e714ce0debfd3faf82de4c52f75"},"policy":{"callers":{"org-b":"CONVERGED","org-c":"CONVERGED"},"capabilities":{"summarize":{"callers":["org-b","org-c"],"state":"CONVERGED","terms":{}}}},"policy_epochs":{"summarize":1798901043296},"inputs":"ad18b9523005da0621e288408e6f25e729bbfafc33ce639cba3a91256b58cf20"}');
INSERT INTO public.epochgate_peers VALUES ('org-a', 'org-b', 41, 40, 0, 1);
INSERT INTO public.epochgate_peers VALUES ('org-a', 'org-c', 41, NULL, 0, 0);
INSERT INTO public.epochgate_schema VALUES (1);
ALTER TABLE ONLY public.epochgate_editions
    ADD CONSTRAINT epochgate_editions_pkey PRIMARY KEY (org);
ALTER TABLE ONLY public.epochgate_leases
    ADD CONSTRAINT epochgate_leases_pkey PRIMARY KEY (org, replica);
ALTER TABLE ONLY public.epochgate_peers
    ADD CONSTRAINT epochgate_peers_pkey PRIMARY KEY (org, peer);
