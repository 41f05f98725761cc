from tests.support.warehouse import warehouse as warehouse
