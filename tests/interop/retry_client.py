"""Usage: retry_client.py CLIENT PATH... Posts to each path of the egress, with retries on, and prints the status."""

import os
import subprocess
import sys


def with_urllib3(url):
    import urllib3

    retry = urllib3.Retry(total=2, allowed_methods=None, status_forcelist=[429, 502, 503, 504], raise_on_status=False)
    return urllib3.request("POST", url, json={}, retries=retry, timeout=30).status


def with_openai(url):
    import openai

    try:
        openai.OpenAI(base_url=url, api_key="unused").chat.completions.create(model="any", messages=[])
    except openai.APIStatusError as error:
        return error.status_code


def with_azure(url):
    from azure.core import PipelineClient
    from azure.core.pipeline.policies import RetryPolicy
    from azure.core.rest import HttpRequest

    client = PipelineClient(url, policies=[RetryPolicy(retry_backoff_factor=0.01)])
    return client.send_request(HttpRequest("POST", url, json={})).status_code


def with_curl(url):
    command = ["curl", "--silent", "--retry", "2", "--data", "{}", "--write-out", "\n%{http_code}", url]
    return subprocess.check_output(command, text=True).splitlines()[-1]


os.environ["no_proxy"] = "*"
post = {"urllib3": with_urllib3, "openai": with_openai, "azure-core": with_azure, "curl": with_curl}[sys.argv[1]]
print(*(post(f"http://{os.environ['EGRESS_ADDRESS']}{path}") for path in sys.argv[2:]))
